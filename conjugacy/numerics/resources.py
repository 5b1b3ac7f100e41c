"""Limit memory and threads to what the process is allowed."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from conjugacy.errors import TooLargeError

TRIVIAL_BYTES = 1e7  # not worth asking the system about
MEMORY_SHARE = 0.5  # of what is allowed; the rest is for copies and for other programs
MEMBERSHIPS, CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowed_memory() -> float:
    """Return the least of the machine's bytes, its control groups' limits and the address space."""
    import psutil

    limits, process = [psutil.virtual_memory().total, *_group_limits()], psutil.Process()
    if hasattr(psutil, "RLIMIT_AS"):
        # These caps count what the process has mapped already, which its libraries make large.
        mapped = process.memory_info()
        for kind, used in ((psutil.RLIMIT_AS, mapped.vms), (psutil.RLIMIT_DATA, mapped.data)):
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(max(cap - used, 0))
    return min(limits)


def _group_limits() -> Iterator[int]:
    """Yield the memory limit of this process's control group, and of each group above it."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 has a tree for each controller, and version 2 names none.
        tree, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # a container hides groups, and "max" is no limit
                yield int((CONTROL_GROUPS / tree / folder / file).read_text())


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse, before anything is allocated, an array that would not fit."""
    if n_bytes < TRIVIAL_BYTES:
        return
    limit = MEMORY_SHARE * allowed_memory()
    if n_bytes > limit:
        raise TooLargeError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB, and the limit for this process is "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )


def available_cores() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


_limiting = threading.Lock()
_limits: list[Any] = []  # one for each caller inside `one_blas_thread`
_thread = threading.local()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS's threads, which spin while idle, from competing with our own.

    The limit is the process's, so the last caller to leave restores what the first one found.
    """
    with _limiting:
        _limits.append(None if _limits else _thread_pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _limiting:
            if (first := _limits.pop()) is not None:
                first.restore_original_limits()


@contextmanager
def worker_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Give threads that start no more of their own. What has not begun is dropped on leaving."""
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_thread, "is_worker", True))
    with one_blas_thread():
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def thread_map[T, R](
    function: Callable[[T], R], items: Iterable[T], cores: int | None = None
) -> list[R]:
    """Map a function over threads, in order. It pays where `function` releases the GIL."""
    items = list(items)
    workers = min(cores or available_cores(), len(items))
    if workers <= 1 or hasattr(_thread, "is_worker"):
        return [function(item) for item in items]
    with worker_pool(workers) as pool:
        return list(pool.map(function, items))
