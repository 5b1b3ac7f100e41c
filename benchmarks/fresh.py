"""Whole processes, imports included, with warm disk caches: scripts, first calls and commands."""

import os
import subprocess
import sys
import tempfile

from benchmarks.measure import header, process, row
from conjugacy.cli.scripts import bundled

SCRIPT = """
import importlib, pathlib, sys
import pymc as pm
from conjugacy.tables import read_frame
script = importlib.import_module("conjugacy.models." + sys.argv[1])
path = pathlib.Path(script.__file__).parent / script.DATA
table = read_frame(path, getattr(script, "COLUMNS", {}))
importlib.import_module(sys.argv[2]).sample(chains=2, model=script.build(table), quiet=True)
"""
FIRST_POSTERIOR = """
import time, pymc as pm
with pm.Model() as model:
    pm.Normal("y", pm.Normal("a") + pm.Normal("b") * [1, 2, 3], 1, observed=[2, 3, 5])
start = time.perf_counter()
import conjugacy as cj
cj.posterior(model)["b"].mean()
print(time.perf_counter() - start)
"""


def script(name: str, library: str) -> tuple[float, float]:
    """The second run, as the first may fill caches."""
    return [process([sys.executable, "-c", SCRIPT, name, library]) for _ in range(2)][1]


def main() -> None:
    header("Bundled model", "cj.sample s", "MB", "pm.sample s", "MB")
    for name in sys.argv[1:] or bundled():
        (ours, our_peak), (theirs, their_peak) = (
            script(name, lib) for lib in ("conjugacy", "pymc")
        )
        row(f"`{name}`", ours, round(our_peak), theirs, round(their_peak))
    print()
    header("Fresh process", "s", "MB")
    first = subprocess.check_output([sys.executable, "-c", FIRST_POSTERIOR])
    row("`import conjugacy` and a first `posterior`, after PyMC's import", float(first), "")
    with tempfile.TemporaryDirectory() as folder:
        for words in (
            "--help",
            "explain eight_schools",
            "posterior eight_schools",
            f"run beta_bernoulli --out {folder}",
            f"check beta_bernoulli {folder}/beta_bernoulli_nuts.nc",
            f"summarize beta_bernoulli --out {folder}/saved",
        ):
            seconds, peak = process([sys.executable, "-m", "conjugacy", *words.split()])
            row(f"`conjugacy {words.replace(folder, 'out')}`", seconds, round(peak))
        os.environ["NUMBA_CACHE_DIR"] = folder
        for name in ("crossed_effects", "old_faithful"):
            seconds, peak = process([sys.executable, "-c", SCRIPT, name, "conjugacy"])
            row(f"`{name}` by `cj.sample`, with no kernel compiled yet", seconds, round(peak))


if __name__ == "__main__":
    main()
