"""Run every benchmark, or those named, each in a process of its own."""

import argparse
import subprocess
import sys

TOPICS = (
    "calls",
    "sampling",
    "dense",
    "generalised",
    "series",
    "specialists",
    "labels",
    "fresh",
    "families",
    "maximum_entropy",
    "gaussian_mixture",
    "streaming",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("topics", nargs="*", choices=TOPICS)
failures = 0
for topic in parser.parse_args().topics or TOPICS:
    print(f"\n## {topic}\n", flush=True)
    failures += subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"]).returncode != 0
sys.exit(failures)
