"""Lets Numba call a family's NumPy code. It is a module apart, as importing Numba is slow."""

from typing import Any

import numba
from pytensor.link.numba.dispatch.basic import numba_funcify, numba_njit

from conjugacy.graph.ops.families import Batched


@numba_funcify.register(Batched)
def _call_python(op: Batched, node: Any, **_: Any) -> Any:
    result = numba.types.Array(numba.float64, node.outputs[0].type.ndim, "C")

    def values(x: Any) -> Any:
        return op.values(x)

    @numba_njit
    def call(x: Any) -> Any:
        with numba.objmode(out=result):
            out = values(x)
        return out

    return call
