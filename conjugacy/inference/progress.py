"""The log, and a progress bar that appears only once a run has proved long."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

PATIENCE = 1.0  # seconds

log = logging.getLogger("conjugacy")
if not logging.root.handlers:  # as PyMC does, so that scripts see one line with no set-up
    log.setLevel(log.level or logging.INFO)
    log.addHandler(logging.StreamHandler())


@contextmanager
def progress_bar(
    description: str, total: int | None, shown: bool
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar."""
    bar = Progress(console=Console(stderr=True), transient=True, disable=not shown)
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
