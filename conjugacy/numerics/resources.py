"""Memory limits and threads."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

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
    """Threads that start no more of their own. What has not begun is dropped on leaving."""
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_thread, "is_worker", True))
    with one_blas_thread():
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def thread_map[T, R](
    function: Callable[[T], R], items: Iterable[T], cores: int | None = None
) -> list[R]:
    """`map` over threads, in order. It pays where `function` releases the GIL."""
    items = list(items)
    workers = min(cores or available_cores(), len(items))
    if workers <= 1 or hasattr(_thread, "is_worker"):
        return [function(item) for item in items]
    with worker_pool(workers) as pool:
        return list(pool.map(function, items))
