"""`cj.sample` beside `pm.sample`, which runs nutpie wherever it can: effective draws a second.

Two chains of 1,000 draws; the whole call is timed, after a short call on other data has filled the
compile caches. Each measurement has a process of its own, and a limit on its time. Each
chain has one BLAS thread, which is PyMC at its fastest.
"""

import argparse
import json
import resource
import subprocess
import sys
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import header, least_ess, row, timed
from benchmarks.workloads import WORKLOADS

BY_NAME = {build.__name__: build for build in WORKLOADS}


def measure(name: str, library: str) -> list[float]:
    sample = partial(__import__(library).sample, chains=2, cores=2, quiet=True, random_seed=1)
    model = BY_NAME[name](np.random.default_rng(0))
    with threadpool_limits(1, "blas"):  # nutpie's chains otherwise fight over BLAS's threads
        sample(10, tune=10, model=BY_NAME[name](np.random.default_rng(1)))
        seconds, tree = timed(lambda: sample(1000, model=model))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return [seconds, least_ess(tree, [rv.name for rv in model.free_RVs]), peak]


def in_child(name: str, library: str, limit: float) -> list[float] | None:
    command = [sys.executable, "-m", "benchmarks.sampling", name, "--child", library]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=limit, check=True)
    except subprocess.TimeoutExpired:
        return None
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(BY_NAME))
    parser.add_argument("--limit", type=float, default=120, help="seconds for each process")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(measure(arguments.names[0], arguments.child)))
        return
    header("Model", "cj.sample s", "ESS", "MB", "pm.sample s", "ESS", "MB", "ESS a second, ratio")
    for name in arguments.names or BY_NAME:
        ours, peer = (in_child(name, library, arguments.limit) for library in ("conjugacy", "pymc"))
        cells: list[object] = []
        for found in (ours, peer):
            late = [f"unfinished at {arguments.limit:g}", "", ""]
            cells += [found[0], round(found[1]), round(found[2])] if found else late
        ratio = ours[1] / ours[0] / (peer[1] / peer[0]) if ours and peer else ""
        row(BY_NAME[name].__doc__.rstrip("."), *cells, ratio)


if __name__ == "__main__":
    main()
