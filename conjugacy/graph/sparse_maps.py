"""The sparse matrices by which some of PyTensor's operations act on a tensor's flat elements.

Each function takes the shape of that tensor, and returns the matrix and the result's shape.
"""

from math import prod

import numpy as np
from pytensor.graph.basic import Apply
from scipy import sparse

from conjugacy.algebra.forms import Shape, positions
from conjugacy.errors import InvalidInputError
from conjugacy.graph.binding import Binding
from conjugacy.graph.interpreter import index_of


def scattering(node: Apply, data: Binding, shape: Shape) -> tuple[sparse.sparray, Shape]:
    """What `inc_subtensor` adds to each element."""
    whole = data.evaluate(node.inputs[0], data.probe).shape[:-1]
    index = index_of(node.op, [data.evaluate(v, data.probe) for v in node.inputs[2:]])
    try:
        target = np.asarray(positions(whole)[index])
    except IndexError as error:
        raise InvalidInputError(f"An index in inc_subtensor is invalid: {error}.") from None
    source, target = np.broadcast_to(positions(shape), target.shape).ravel(), target.ravel()
    if getattr(node.op, "ignore_duplicates", False):  # as in NumPy, the last one counts
        target, last = np.unique(target[::-1], return_index=True)
        source = source[::-1][last]
    entries = np.ones(len(target)), (target, source)
    return sparse.csr_array(entries, (prod(whole), prod(shape))), whole


def multiplying(
    node: Apply, side: int, data: Binding, shape: Shape
) -> tuple[sparse.sparray, Shape]:
    """A product with a known sparse matrix, which is the input number `side`."""
    matrix = sparse.csr_array(data.value(node.inputs[side]).item())
    if matrix.shape[1 - side] != shape[-side]:
        raise InvalidInputError(
            f"A sparse matrix of shape {matrix.shape} cannot multiply a tensor of shape {shape}."
        )
    if side == 0:
        whole = sparse.kron(matrix, sparse.eye_array(prod(shape[1:])), "csr")
        return whole, (matrix.shape[0], *shape[1:])
    whole = sparse.kron(sparse.eye_array(prod(shape[:-1])), matrix.T, "csr")
    return whole, (*shape[:-1], matrix.shape[1])
