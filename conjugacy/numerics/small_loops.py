"""Loops that run as plain Python when small, so that a small model never waits for Numba."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

SMALL = 50_000  # steps that Python takes in less time than Numba needs to be imported


class Kernel:
    """A loop that is compiled only if a call's `work`, a rough count of its steps, is large."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        from conjugacy.numerics.compiling import kernel

        return kernel(error_model="numpy")(self.function)

    def __call__(self, *arguments: Any, work: float) -> Any:
        small = work < (SMALL / 50 if "numba" in sys.modules else SMALL)
        return (self.function if small else self.compiled)(*arguments)
