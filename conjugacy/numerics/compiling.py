"""Numba kernels that are cached on disk, release the GIL, and say when they compile."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core import event

from conjugacy.log import log


@cache
def _announce() -> None:
    log.info("conjugacy: compiling kernels, which takes a few seconds and is done only once.")


class _Announcer(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if str(compilation.data["dispatcher"].py_func.__module__).startswith("conjugacy."):
            _announce()

    def on_end(self, compilation: Any) -> None:
        """Numba requires it."""


event.register("numba:compile", _Announcer())


def kernel(*signature: Any, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, with these defaults."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(*signature, cache=True, nogil=True, **options)(function)
        except RuntimeError:  # neither the package's folder nor the user's home can be written
            return numba.njit(*signature, nogil=True, **options)(function)

    return decorate
