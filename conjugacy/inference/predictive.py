"""Bind new covariates to a likelihood, and find the shape of its new rows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from conjugacy.algebra.expressions import Known
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.families import Law
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import read_distribution
from conjugacy.graph.links import Links
from conjugacy.graph.model import unwrap
from conjugacy.graph.rows.summaries import with_fitted_summaries
from conjugacy.graph.variables import is_distribution
from conjugacy.model.factors import Factor
from conjugacy.predictives.link_laws import LinkLaws
from conjugacy.predictives.scalars import parameter_shape, predictive_law

type Shape = tuple[int, ...]


def likelihood_named(observed: Iterable[str], name: Any, argument: str) -> str:
    """The likelihood that `name` stands for: None stands for the only one."""
    names, name = list(observed), getattr(name, "name", name)
    if name is None and len(names) == 1:
        return names[0]
    if name in names:
        return name
    if not names:
        raise InvalidInputError("The model has no observed variable.")
    raise InvalidInputError(f"{argument} must be one of the observed {names}, not {name!r}.")


def _batch_shape(data: Binding, name: str, shape: Shape) -> Shape:
    """A variable's shape without the axes of one event, such as those of an MvNormal's vector."""
    op = unwrap(data.graph.random_variable(name)).owner.op
    return shape[: len(shape) - (getattr(op, "ndim_supp", 0) or 0)]


def _read_covariates(data: Binding, name: str, covariates: Any) -> Binding:
    """As `update` reads rows, except that the observations may be left out."""
    from conjugacy.streams.columns import Columns
    from conjugacy.streams.whole import is_in_memory
    from conjugacy.tables import read_chunks

    if not is_in_memory(covariates):
        raise InvalidInputError(f"data must be a mapping or a DataFrame, not {type(covariates)}.")
    columns = Columns(data)
    own = columns.of_likelihood[name].items()
    columns.of_likelihood = {name: {k: axis for k, axis in own if k != columns.observing[name]}}
    [chunk] = columns.settle(read_chunks(covariates, columns.wanted))
    return with_fitted_summaries(data, data.derive(columns.read(chunk, whole=True)), name)


def _new_rows(factor: Factor, old: Binding, new: Binding, rows: Shape) -> Shape:
    name, rv = factor.name, unwrap(old.graph.observed[factor.name])
    before, after = parameter_shape(factor, old), parameter_shape(factor, new)
    before, after = ((1,) * (len(rows) - len(shape)) + shape for shape in (before, after))
    # Along an axis that no parameter has, only the declared shape can say how many rows there are.
    if all(was == length or now != 1 for was, now, length in zip(before, after, rows, strict=True)):
        return after
    if is_distribution(rv) and np.shape(new.observation(name)) == np.shape(old.observation(name)):
        declared = _batch_shape(old, name, new.declared_shape(rv))
    else:
        declared = _batch_shape(old, name, new.observation(name).shape)
    sizes = zip(before, after, rows, declared, strict=True)
    return tuple(now if was == length or now != 1 else own for was, now, length, own in sizes)


def _as_likelihood(factor: Factor, data: Binding) -> Factor:
    """Read a prior as if its value were data, which gives a discrete one a conjugate form."""
    if factor.observed or factor.pieces is not None:
        return factor
    value = Known(lambda data: data.probe.values[factor.name][..., 0])
    piece, *others = read_distribution(
        Links(data.graph), unwrap(data.graph.free[factor.name]), value
    )
    return factor if piece is None or others else replace(factor, pieces=(piece,))


def predict(links: LinkLaws, factor: Factor, old: Binding, covariates: Any = None) -> Law:
    """The law of an observed or unobserved variable that no other depends on."""
    factor, name, data = _as_likelihood(factor, old), factor.name, old
    own = old.observation(name).shape if factor.observed else old.shape(name)
    rows = np.broadcast_shapes(_batch_shape(old, name, own), parameter_shape(factor, old))
    if covariates is not None:
        data = _read_covariates(old, name, covariates)
        try:
            rows = _new_rows(factor, old, data, rows)
        except InvalidInputError:
            raise
        except (ValueError, IndexError, AssertionError) as error:
            raise InvalidInputError(f"The new covariates do not fit {name!r}: {error}") from None
    try:
        return predictive_law(links, factor, data, rows)
    except NotConjugateError as error:
        raise NotConjugateError(f"{name!r} has no law in closed form: {error}.") from None
