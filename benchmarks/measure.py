"""Clocks, memory gauges and Markdown rows."""

import os
import subprocess
import time
import tracemalloc
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

ESS_ELEMENTS = 30  # of each variable; more would take longer than sampling them


def row(*cells: object) -> None:
    print(
        f"| {' | '.join(f'{c:.3g}' if isinstance(c, float) else str(c) for c in cells)} |",
        flush=True,
    )


def header(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))


def timed[T](call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def traced[T](call: Callable[[], T]) -> tuple[float, T]:
    """The peak MB that a call allocates, and its result."""
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return peak, result


def warm(call: Callable[[], object]) -> tuple[float, float]:
    """The median seconds of three calls, and the peak MB that an earlier one allocated."""
    call()
    peak = traced(call)[0]
    return float(np.median([timed(call)[0] for _ in range(3)])), peak


def process(command: Sequence[str]) -> tuple[float, float]:
    """Seconds and peak resident MB of a fresh process, which must succeed."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise RuntimeError(f"{command} exited with {child.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def least_ess(tree: xr.DataTree, names: Sequence[str]) -> float:
    """The smallest bulk effective sample size, over the first elements of some variables."""
    import arviz as az  # here, since a child's peak memory starts from its parent's

    arrays = [tree["posterior"][name].values for name in names[:ESS_ELEMENTS]]
    columns = [array.reshape(*array.shape[:2], -1)[..., :ESS_ELEMENTS] for array in arrays]
    return float(np.nanmin(az.ess(np.concatenate(columns, -1), chain_axis=0, draw_axis=1)))
