"""At a batch of points, the interpreter gives what PyTensor gives at each."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from conjugacy.graph.interpreter import run
from tests.oracle import SLOW_AND_SURE

m, v = pt.matrix("m"), pt.vector("v")
square = m @ m.T + pt.eye(3)
GRAPHS = {
    "broadcast": m * v + pt.softplus(m) - pt.clip(v, -0.3, 0.4),
    "three terms": pt.add(m, v, m),
    "integer powers": (v > 0).astype("int8") * 100 * 1.5 + (v > 0).sum() ** 2,
    "cast": (5 * v).astype("int64") // 2,
    "log1mexp": pt.log1mexp(-pt.abs(v)),
    "slices": m[1:, ::-2],
    "mixed index": m[:, None, [0, 3]][[2, 0]],
    "mask": m[np.array([True, False, True])],
    "varying index": m.T[pt.argsort(v)],
    "varying index on data": pt.constant(np.arange(8.0).reshape(4, 2))[pt.argsort(v)],
    "varying second index": m[:, pt.argmax(v)],
    "set": m[1].set(v),
    "increment with repeats": v[[0, 0, 2]].inc(m[:, 0]),
    "join": pt.concatenate([m, v[None], pt.ones((1, 4))]),
    "stack": pt.stack([v[0], 2.0, m.sum()]),
    "reshape": pt.repeat(m.reshape((-1, 2)), 2, axis=1),
    "reductions": m.max(0) + m.prod(0) + m.mean() + m.std(0),
    "cumulative": m.cumsum(1) + m.cumprod(0) + m.cumsum()[-1],
    "softmax": pt.special.softmax(m, axis=0) + pt.logsumexp(m, 1)[:, None],
    "sort": pt.sort(m, axis=0),
    "diagonals": pt.diagonal(m, 1) + pt.diag(v).sum(),
    "einsum": pt.einsum("ij,j->i", m, v),
    "inverse": pt.linalg.inv(square),
    "triangular": pt.linalg.solve_triangular(pt.linalg.cholesky(square), m, lower=True),
    "no rule": pt.linalg.solve(square, v[:3]) + pt.linalg.det(square),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_each_point_agrees_with_pytensor(name):
    rng = np.random.default_rng(0)
    matrices, vectors = rng.normal(size=(3, 4, 5)), rng.normal(size=(4, 5))
    [ours] = run([GRAPHS[name]], {m: matrices, v: vectors})
    theirs = pytensor.function([m, v], GRAPHS[name], mode=SLOW_AND_SURE, on_unused_input="ignore")
    for point in range(5):
        expected = theirs(matrices[..., point], vectors[..., point])
        np.testing.assert_allclose(ours[..., point], expected, rtol=1e-10, strict=False)
