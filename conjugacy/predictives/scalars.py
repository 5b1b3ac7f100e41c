"""The law of a distribution's value, with its parameters integrated over their posterior."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from conjugacy.algebra.expressions import Known, Layout
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.families import Law
from conjugacy.families.laws.derived import Censored, Point, positions, take
from conjugacy.families.laws.hurdle import Hurdle
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import unwrap
from conjugacy.graph.registry import record_of
from conjugacy.model import densities
from conjugacy.model.factors import Argument, Factor, Piece, Space
from conjugacy.model.hurdles import HurdleDensity
from conjugacy.model.records import Density, named_law
from conjugacy.predictives.link_laws import LinkLaws, by_groups, exponential_of
from conjugacy.predictives.mixed import Mixed, Rows
from conjugacy.predictives.natural import of_family
from conjugacy.predictives.vectors import categories, mv_normal

type Shape = tuple[int, ...]
type Array = np.ndarray


def parameter_shape(factor: Factor, data: Binding) -> Shape:
    """The batch shape that the parameters broadcast to."""
    arguments = factor.pieces[0].arguments[1:] if factor.pieces else ()
    with np.errstate(all="ignore"):
        layout = Layout(factor.atoms, data)
        full = [layout(argument.expression).shape for argument in arguments]
    return np.broadcast_shapes(
        *(s[: len(s) - a.core] for s, a in zip(full, arguments, strict=True))
    )


def predictive_law(links: LinkLaws, factor: Factor, data: Binding, shape: Shape) -> Law:
    """The law of each element of a batch of this shape."""
    rv = unwrap(data.graph.random_variable(factor.name))
    if factor.pieces is None:
        return _unparsed(factor, rv, data, shape)
    if len(factor.pieces) > 1:
        raise NotConjugateError("it is a whole path; pm.sample_posterior_predictive draws those")
    piece, record = factor.pieces[0], record_of(rv)
    rows = Argument("x", Known(lambda _: np.broadcast_to(0.0, shape)), None)
    with np.errstate(all="ignore"):
        parameters = replace(piece, arguments=(rows, *piece.arguments[1:]), checks=())
        parameters.validate(Layout(factor.atoms, data), factor.name)
    if record is None:
        if not hasattr(rv.owner.op, "family"):
            raise NotConjugateError(f"no named law is a {factor.distribution}")
        return of_family(links, rv.owner.op.family, piece.arguments[1].expression, data, shape)
    if record[0] is densities.mv_normal:
        return mv_normal(links, piece, data, shape, record[1][1])
    if factor.distribution != "Censored":
        return _of_record(links, record[0], piece, data, shape)
    *arguments, upper = piece.arguments[1:]
    if len(arguments) == 1:  # an Exponential is a Weibull, which has a survival function
        unit = Argument("alpha", Known(lambda _: 1.0), None)
        arguments = [unit, Argument("beta", arguments[0].expression ** -1.0, None)]
    bound = np.broadcast_to(data.probe(upper.expression)[..., 0], shape).ravel()
    if not np.all(bound > 0):
        raise InvalidInputError(f"The censoring bounds of {factor.name!r} must be positive.")
    groups = _groups(links, densities.weibull, arguments, data, shape)
    return by_groups(shape, ((own, Censored(law, bound[own])) for own, law in groups))


def _of_record(links: LinkLaws, density: Density, piece: Piece, data: Binding, shape: Shape) -> Law:
    arguments = piece.arguments[1:]
    if density in (densities.normal, densities.log_normal):
        law = _normal(links, piece, data, shape)
        return law if density is densities.normal else exponential_of(law)
    if density in (densities.categorical, densities.multinomial):
        return categories(links, piece, data, shape)
    if not any(argument.expression.unknowns for argument in arguments):
        values = (data.probe(argument.expression)[..., 0] for argument in arguments)
        return _broadcast(density.law(*values), shape)
    if isinstance(density, HurdleDensity):
        return _hurdle(links, density, piece, data, shape)
    return by_groups(shape, _groups(links, density, arguments, data, shape))


def _hurdle(
    links: LinkLaws, density: HurdleDensity, piece: Piece, data: Binding, shape: Shape
) -> Law:
    """Under independent posteriors, psi takes its mean and the base its own predictive."""
    _, psi, *parameters = (argument.expression for argument in piece.arguments)
    unknowns = frozenset().union(*(parameter.unknowns for parameter in parameters))
    if unknowns and density.support == Space.DISCRETE:
        raise NotConjugateError("no prior is conjugate to a count that is known to be positive")
    if not psi.unknowns <= links.collapsed.blocks.keys() - unknowns:
        raise NotConjugateError("its psi is not independent of its other parameters")
    base = density.base(Known(lambda _: 1.0), *parameters)
    assert base is not None
    chance = np.broadcast_to(links.of(psi, data).mean(), shape)
    return Hurdle(chance, _of_record(links, density.base, base, data, shape))


def _broadcast(law: Law, shape: Shape) -> Law:
    return take(law, np.broadcast_to(positions(law.batch_shape), shape))


def _unparsed(factor: Factor, rv: Any, data: Binding, shape: Shape) -> Law:
    """A distribution that is outside the algebra has a law only if its parameters are known."""
    if factor.unknowns - {factor.name} or not hasattr(rv.owner.op, "dist_params"):
        raise NotConjugateError(factor.obstacle)
    parameters = [data.value(v) for v in rv.owner.op.dist_params(rv.owner)]
    return _broadcast(named_law(factor.distribution, *parameters), shape)


def _groups(
    links: LinkLaws, density: Density, arguments: Any, data: Binding, shape: Shape
) -> Iterator[tuple[Array, Law]]:
    """Rows whose unknown parameter has one kind of law, with their predictive law."""
    unknown = [argument for argument in arguments if argument.expression.unknowns] or arguments[-1:]
    link, *others = unknown
    if others or link.core:
        listed = " and ".join(argument.name for argument in unknown)
        raise NotConjugateError(f"no named law is a {density.name} with unknown {listed}")
    terms = links.terms(link.expression, data).broadcast_to(shape)
    for rows, law in links.scalar_groups(terms, data):
        known = isinstance(law, Point)
        values: list[Any] = [
            (law.mean() if known else law)
            if argument is link
            else np.broadcast_to(data.probe(argument.expression)[..., 0], shape).ravel()[rows]
            for argument in arguments
        ]
        if make := density.law if known else density.predictive(link.name):
            yield rows, make(*values)
        else:
            parameters = [argument.expression for argument in arguments]
            yield rows, Mixed(Rows(links, data, density, parameters, shape, rows, values))


def _normal(links: LinkLaws, piece: Piece, data: Binding, shape: Shape) -> Law:
    assert piece.quadratic is not None
    mean, design = links.affine(
        links.terms(piece.arguments[1].expression, data).broadcast_to(shape)
    )
    weight = links.terms(piece.quadratic.weight, data).broadcast_to(shape)
    slope, ids = weight.single()
    if np.any((slope != 0) & (weight.constant != 0)):
        raise NotConjugateError("its precision is a sum of known and unknown parts")
    variance = links.variances(design) + 1 / (slope + weight.constant)
    law = links.spread(links.owners(design, ids), data).law(mean, variance)
    return take(law, np.arange(prod(shape)).reshape(shape))
