"""Build a PyMC model from part of another, with a Potential for what was integrated out."""

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify
from pytensor.tensor.random.type import RandomType

from conjugacy.graph.binding import Binding
from conjugacy.graph.pickling import PortableModel

# Plain values of some variables, with points last, to a log density at each point.
type BatchDensity = Callable[[dict[str, np.ndarray]], np.ndarray]

RELATIVE_STEP = 1e-5


class CollapsedDensity(Op):
    """The log density and its gradient, by central differences in one batch.

    A sampler accepts or rejects by the density itself, so the gradient's error biases nothing.
    """

    def __init__(
        self, density: BatchDensity, names: Sequence[str], floors: Sequence[float]
    ) -> None:
        self.density, self.names, self.floors = density, names, floors

    def __str__(self) -> str:
        return "CollapsedDensity"

    def make_node(self, *inputs: Variable) -> Apply:
        gradients = [pt.tensor(dtype="float64", shape=v.type.shape) for v in inputs]
        return Apply(self, list(inputs), [pt.dscalar(), *gradients])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return [(), *arguments[-1]]

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        sizes = np.cumsum([0, *(x.size for x in inputs)])
        values, steps = {}, []
        for name, x, floor, start in zip(self.names, inputs, self.floors, sizes, strict=False):
            step = RELATIVE_STEP * np.maximum(np.abs(x.ravel()), floor)
            batch = np.repeat(x.reshape(-1, 1).astype(float), 1 + 2 * sizes[-1], axis=1)
            element = np.arange(x.size)
            batch[element, 1 + 2 * (start + element)] += step
            batch[element, 2 + 2 * (start + element)] -= step
            values[name] = batch.reshape(*x.shape, -1)
            steps.append(step)
        with np.errstate(all="ignore"):
            density = self.density(values)
            slopes = (density[1::2] - density[2::2]) / (2 * np.concatenate(steps))
        outputs[0][0] = np.asarray(density[0] if np.isfinite(density[0]) else -np.inf)
        parts = np.split(np.nan_to_num(slopes, posinf=0, neginf=0), sizes[1:-1])
        for cell, part, x in zip(outputs[1:], parts, inputs, strict=True):
            cell[0] = part.reshape(x.shape)

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        return [cotangents[0] * gradient for gradient in outputs[1:]]


@numba_funcify.register(CollapsedDensity)
def _call_python(op: CollapsedDensity, node: Apply, **options: Any) -> Any:
    with warnings.catch_warnings():  # that it runs in object mode is by design
        warnings.simplefilter("ignore", UserWarning)
        return generate_fallback_impl(op, node, **options)


def reduced_model(
    data: Binding, kept: Collection[str], density: BatchDensity, floors: dict[str, float]
) -> pm.Model:
    """The variables and Potentials in `kept`, and `density` of the variables in `floors`.

    A floor is the least magnitude that scales a variable's difference step.
    """
    graph, model = data.graph, data.graph.model
    free = {name for name in kept if name in graph.free}
    deterministics = [n for n, v in graph.deterministics.items() if graph.unknowns(v) <= free]
    names = [name for name in model.named_vars if name in kept or name in deterministics]
    observed = [name for name in names if name in graph.observed]
    originals = [model.named_vars[name] for name in names]
    originals += [model.rvs_to_values[model.named_vars[name]] for name in observed]
    frozen = {
        variable: variable.type.constant_type(variable.type, value[..., 0].astype(variable.dtype))
        for variable, value in data.roots.items()
        if not isinstance(variable.type, RandomType) and hasattr(variable, "get_value")
    }
    clones = clone_replace(originals, frozen) if originals else []
    copies = dict(zip(names, clones, strict=False))
    observations = dict(zip(observed, clones[len(names) :], strict=True))
    with PortableModel(model=None) as reduced:
        for dim, length in model.dim_lengths.items():
            labels = graph.coords.get(dim)
            size = int(data.evaluate(length, data.probe).item())
            reduced.add_coord(
                dim, labels if labels is not None and len(labels) == size else None, length=size
            )
        for name, copy in copies.items():
            copy.name, original = name, model.named_vars[name]
            if name in graph.free or name in graph.observed:
                (reduced.free_RVs if name in free else reduced.observed_RVs).append(copy)
                reduced.create_value_var(
                    copy,
                    transform=pm.util.UNSET,
                    default_transform=graph.transforms[name],
                    value_var=observations.get(name),
                )
                if name in free:
                    reduced.set_initval(copy, model.rvs_to_initial_values.get(original))
            else:
                (reduced.potentials if name in graph.potentials else reduced.deterministics).append(
                    copy
                )
            reduced.add_named_variable(copy, model.named_vars_to_dims.get(name))
        inputs = [getattr(copies[name], "values", copies[name]) for name in floors]
        op = CollapsedDensity(density, list(floors), list(floors.values()))
        pm.Potential("integrated", op(*inputs)[0] if inputs else pt.constant(density({})[0]))
    return reduced
