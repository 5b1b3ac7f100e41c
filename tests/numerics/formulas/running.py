"""Run a formula through the compiled loop, and through NumPy."""

import ctypes

import numpy as np

from conjugacy.numerics.formulas.algebra import ZERO
from conjugacy.numerics.formulas.compiler import TILE, compile_rows
from conjugacy.numerics.formulas.nodes import Source, evaluate, unknown
from conjugacy.numerics.lanes import LANES

X, Y = unknown("x", Source.LATENT), unknown("y", Source.LATENT)


def by_numpy(formula, x, y=0.0):
    found = evaluate(formula, lambda leaf: x if leaf is X else y if leaf is Y else leaf.detail)
    return np.broadcast_to(found, np.shape(x))


def compiled(formula, x, y=0.0):
    """For one tile of values at most, and a formula with no columns."""
    program = compile_rows([X, Y], [], ZERO, stored=[formula])
    inputs = np.array([np.resize(each, TILE * LANES) for each in (x, y)], float)
    outputs, total = np.empty(TILE * LANES), np.zeros(LANES)
    loop = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 10)(program.address)
    sources = inputs.ctypes.data, 0, 0, program.numbers.ctypes.data
    loop(*sources, TILE, 0, TILE, total.ctypes.data, outputs.ctypes.data, 0)
    return outputs[: len(x)]
