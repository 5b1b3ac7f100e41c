"""Memory limits and threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

from conjugacy.errors import TooLargeError

TRIVIAL_BYTES = 1e7  # not worth asking the system about
MEMORY_SHARE = 0.5  # of the machine's memory; the rest is for copies and for other programs


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse, before anything is allocated, an array that would not fit."""
    if n_bytes < TRIVIAL_BYTES:
        return
    import psutil

    limit = MEMORY_SHARE * psutil.virtual_memory().total
    if n_bytes > limit:
        raise TooLargeError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB, and the limit on this machine is "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )


def available_cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager:
    """Keep BLAS's threads, which spin while idle, from competing with our own."""
    return _thread_pools().limit(limits=1, user_api="blas")


def thread_map[T, R](
    function: Callable[[T], R], items: Iterable[T], cores: int | None = None
) -> list[R]:
    """`map` over threads, in order. It pays where `function` releases the GIL."""
    items = list(items)
    workers = min(cores or available_cores(), len(items))
    if workers <= 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(workers)
    try:
        with one_blas_thread():
            return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
