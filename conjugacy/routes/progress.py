"""A progress bar that appears only once a run has proved long."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

PATIENCE = 1.0  # seconds


@contextmanager
def progress_bar(
    description: str, total: int | None, shown: bool
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar by a count. Any thread may call it."""
    if not shown:
        yield lambda count: None
        return
    bar = Progress(console=Console(stderr=True), transient=True)
    task, started = bar.add_task(description, total=total), time.monotonic()

    def advance(count: int) -> None:
        bar.advance(task, count)
        if time.monotonic() - started > PATIENCE:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
