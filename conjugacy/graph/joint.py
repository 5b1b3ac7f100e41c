"""PyMC's own joint log density and its gradient, with nothing derived or integrated out."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.simulator import SimulatorRV
from pymc.logprob.basic import logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from conjugacy.graph.binding import Binding
from conjugacy.graph.discrete import discrete_bounds
from conjugacy.graph.model import RANDOM
from conjugacy.graph.reference import Reference, stabilised


class JointDensity:
    """The density that `pm.sample` samples, as a function of vectors (points, dimension).

    A vector holds every free variable's unconstrained value, flattened, at `spans[name]`.
    Discrete variables are there too, as whole numbers.
    """

    def __init__(self, data: Binding) -> None:
        self.data, graph = data, data.graph
        self.names, self._inputs = list(graph.free), graph.value_variables
        self.shapes = {k: data.probe.values[v.name].shape[:-1] for k, v in self._inputs.items()}
        sizes = [np.prod(shape, dtype=int) for shape in self.shapes.values()]
        self.spans = {
            name: np.arange(end - size, end)
            for name, size, end in zip(self.names, sizes, np.cumsum(sizes), strict=True)
        }
        self.dimension = int(sum(sizes))
        self._owners = np.repeat(self.names, sizes).tolist()
        self.discrete = [k for k, v in self._inputs.items() if not v.dtype.startswith("float")]
        self.angles = [
            k for k in self.names if getattr(graph.transforms[k], "name", None) == "circular"
        ]

    @property
    def is_random(self) -> bool:
        """Whether the density changes from call to call, as it does with minibatches."""
        graph = self.data.graph
        simulated = any(isinstance(rv.owner.op, SimulatorRV) for rv in graph.model.basic_RVs)
        return simulated or RANDOM in graph.marks

    @property
    def has_labels(self) -> bool:
        """Whether a mixture or a discrete variable may let components swap their numbers."""
        model = self.data.graph.model
        ops = (v.owner.op for v in ancestors(model.basic_RVs) if v.owner)
        mixed = any(type(op) is MixtureRV or "Marginal" in type(op).__name__ for op in ops)
        return mixed or bool(self.discrete)

    def name_of(self, coordinate: int) -> str:
        return self._owners[coordinate]

    def _split(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: vectors.T[span].reshape(*self.shapes[name], len(vectors))
            for name, span in self.spans.items()
        }

    @cached_property
    def _forward(self) -> Reference:
        model, transforms = self.data.graph.model, self.data.graph.transforms
        outputs = [
            transform.forward(rv, *rv.owner.inputs) if (transform := transforms[rv.name]) else rv
            for rv in model.free_RVs
        ]
        return Reference.of_plain_values(self.data, outputs)

    def unconstrain(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Turn the variables' own values, with the points last, into vectors."""
        blocks = [block.reshape(-1, block.shape[-1]) for block in self._forward(values)]
        return np.concatenate(blocks, dtype=float).T

    @cached_property
    def _limits(self) -> np.ndarray:
        """Each coordinate's least and greatest value. An angle is kept to one turn."""
        limits = np.repeat([[-np.inf], [np.inf]], self.dimension, axis=1)
        for name in self.angles:
            limits[:, self.spans[name]] = [[-np.pi - 1e-6], [np.pi + 1e-6]]
        for name in self.discrete:
            if bounds := discrete_bounds(self.data, name):
                limits[:, self.spans[name]] = [end.ravel() for end in bounds]
        return limits

    def _inside(self, vectors: np.ndarray) -> np.ndarray:
        return ((vectors >= self._limits[0]) & (vectors <= self._limits[1])).all(1)

    def _with_other_rows(self, rv: Variable) -> Variable:
        """The log density of a plain observed array that has been replaced.

        The model's own graph has the old array's length built in.
        """
        model, rows = self.data.graph.model, self.data.replaced[rv.name]
        resized = change_dist_size(rv, rows.shape[: rows.ndim - rv.owner.op.ndim_supp])
        term = logp(resized, pt.constant(rows.astype(rv.dtype)), warn_rvs=False)
        maps = {"rvs_to_values": model.rvs_to_values, "rvs_to_transforms": model.rvs_to_transforms}
        return replace_rvs_by_values([term], **maps)[0]

    def _graphs(self, jacobian: bool) -> dict[str, Variable]:
        """The elementwise log density of each variable and Potential."""
        model = self.data.graph.model
        factors = [*model.basic_RVs, *model.potentials]
        graphs = model.logp(factors, jacobian=jacobian, sum=False)
        found = {factor.name: graph for factor, graph in zip(factors, graphs, strict=True)}
        for rv in model.observed_RVs:
            if model.rvs_to_transforms[rv]:  # this Jacobian is always part of the model
                [found[rv.name]] = model.logp(rv, sum=False)
            elif rv.name in self.data.replaced and isinstance(model.rvs_to_values[rv], Constant):
                found[rv.name] = self._with_other_rows(rv)
        return found

    @cached_property
    def _density(self) -> Reference:
        total = pt.sum([term.sum() for term in self._graphs(jacobian=True).values()])
        return Reference.of(self.data, self._inputs, [total])

    @cached_property
    def _with_gradient(self) -> Reference | None:
        [density], inputs = self._density.outputs, self._density.inputs
        continuous = [v for name, v in inputs.items() if name not in self.discrete]
        try:
            slopes = iter(pytensor.grad(density, continuous, disconnected_inputs="ignore"))
        except (NullTypeGradError, NotImplementedError):  # an operation has no derivative
            return None
        parts = [
            pt.zeros_like(v) if k in self.discrete else next(slopes) for k, v in inputs.items()
        ]
        return Reference(inputs, stabilised([density, *parts]))

    @property
    def is_differentiable(self) -> bool:
        return self._with_gradient is not None

    @property
    def cost(self) -> float:
        """The nominal seconds that the density takes at one point, once it has been called."""
        return self._density.cost

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """The log density (points,), with the transforms' Jacobians."""
        found, inside = np.full(len(vectors), -np.inf), self._inside(vectors)
        if inside.any():
            [found[inside]] = self._density(self._split(vectors[inside]))
        return found

    def with_gradient(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density (points,) and its gradient (points, dimension)."""
        assert self._with_gradient is not None
        density, *slopes = self._with_gradient(self._split(vectors))
        gradient = np.empty((self.dimension, len(vectors)))
        for span, slope in zip(self.spans.values(), slopes, strict=True):
            gradient[span] = slope.reshape(-1, len(vectors))
        return np.where(self._inside(vectors), density, -np.inf), gradient.T

    def prior_centre(self, name: str, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The middle of an untransformed variable's prior given its parents, (points, size)."""
        rv = self.data.graph.model.named_vars[name]
        try:
            centre = support_point(rv)
        except NotImplementedError:
            return np.zeros((1, len(self.spans[name])))
        [found] = Reference.of_plain_values(self.data, [centre])(values)
        return found.reshape(-1, found.shape[-1]).T

    def terms(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """The log density of each variable and Potential, by PyTensor's own evaluation.

        Each is an array (elements, points), without a free variable's Jacobian.
        """
        graphs = self._graphs(jacobian=False)
        reference = Reference.of(self.data, self._inputs, list(graphs.values()))
        found = reference.by_pytensor(self._split(vectors))
        return {name: x.reshape(-1, len(vectors)) for name, x in zip(graphs, found, strict=True)}
