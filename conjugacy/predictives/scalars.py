"""The law of a distribution's value, with its parameters integrated over their posterior."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from conjugacy import families
from conjugacy.algebra.expressions import Known, Layout
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.families import Law
from conjugacy.families.laws import compound, compound_counts
from conjugacy.families.laws.derived import Censored, Exponentiated, Point, Shifted, positions, take
from conjugacy.families.laws.textbook import textbook_law
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import unwrap
from conjugacy.model.factors import Argument, Factor, Piece
from conjugacy.predictives.link_laws import LinkLaws, as_rate, by_groups, exponential_of
from conjugacy.predictives.natural import of_family
from conjugacy.predictives.vectors import categories, mv_normal

type Shape = tuple[int, ...]
type Array = np.ndarray


def _law_of[T](kind: type[T], law: Law) -> T:
    if not isinstance(law, kind):
        raise NotConjugateError(f"a parameter that is {type(law).__name__} is not conjugate to it")
    return law


def _shares(p: Law) -> tuple[Array, Array]:
    beta = _law_of(families.Beta, p)
    return beta.alpha, beta.beta


def _gamma_power(alpha: Any, power: Any, link: Law, exponent: Any, factor: float = 1.0) -> Law:
    """x such that x**power is Gamma(alpha), with the rate link**exponent / factor."""
    shape, rate = as_rate(link, exponent)
    return compound.BetaPrime(alpha, shape, (factor * rate) ** (1 / power), power)


def _poisson(mu: Law) -> Law:
    shape, rate = as_rate(mu)
    return families.NegativeBinomial(shape, rate / (rate + 1))


def _inverse_gamma(alpha: Array, beta: Law) -> Law:
    shape, rate = as_rate(beta)
    return compound.BetaPrime(shape, alpha, 1 / rate)


def _laplace(mu: Array, b: Law) -> Law:
    shape, rate = as_rate(b, -1.0)
    return compound.DoubleLomax(shape, mu, rate)


def _uniform(lower: Array, upper: Law) -> Law:
    if lower.any():
        raise NotConjugateError("its lower bound is not 0")
    return compound.UniformPareto(**_law_of(families.Pareto, upper).parameters)


def _von_mises(mu: Law, kappa: Array) -> Law:
    location = _law_of(families.VonMises, mu)
    return compound.VonMisesSum(location.mu, kappa, location.kappa)


# By the distribution and its one unknown parameter, which is passed as a law.
_COMPOUNDS: dict[tuple[str, str], Callable[..., Law]] = {
    ("Bernoulli", "p"): lambda p: families.Bernoulli(_law_of(families.Beta, p).mean()),
    ("Binomial", "p"): lambda n, p: compound_counts.BetaBinomial(n, *_shares(p)),
    ("Geometric", "p"): lambda p: Shifted(compound_counts.BetaNegativeBinomial(1, *_shares(p)), 1),
    ("NegativeBinomial", "p"): lambda n, p: compound_counts.BetaNegativeBinomial(n, *_shares(p)),
    ("Poisson", "mu"): _poisson,
    ("Exponential", "lam"): lambda lam: _gamma_power(1.0, 1.0, lam, 1.0),
    ("Gamma", "beta"): lambda alpha, beta: _gamma_power(alpha, 1.0, beta, 1.0),
    ("InverseGamma", "beta"): _inverse_gamma,
    ("Weibull", "beta"): lambda alpha, beta: _gamma_power(1.0, alpha, beta, -alpha),
    ("HalfNormal", "sigma"): lambda sigma: _gamma_power(0.5, 2.0, sigma, -2.0, 2.0),
    ("Pareto", "alpha"): lambda alpha, m: Exponentiated(_gamma_power(1.0, 1.0, alpha, 1.0), m),
    ("Laplace", "b"): _laplace,
    ("Uniform", "upper"): _uniform,
    ("VonMises", "mu"): _von_mises,
}


def _textbook(name: str, *parameters: Array) -> Law:
    law = textbook_law(name, *parameters)
    if law is None:
        raise NotConjugateError(f"its {name} distribution is not among the named laws")
    return law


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
    piece, name = factor.pieces[0], factor.distribution
    rows = Argument("x", Known(lambda _: np.broadcast_to(0.0, shape)), None)
    with np.errstate(all="ignore"):
        parameters = replace(piece, arguments=(rows, *piece.arguments[1:]), checks=())
        parameters.validate(Layout(factor.atoms, data), factor.name)
    if name in ("Normal", "LogNormal"):
        law = _normal(links, piece, data, shape)
        return law if name == "Normal" else exponential_of(law)
    if name == "MvNormal":
        return mv_normal(links, piece, data, shape, rv.owner.op.dist_params(rv.owner)[1])
    if name in ("Categorical", "Multinomial"):
        return categories(links, piece, data, shape)
    if name.startswith("ExponentialFamily"):
        return of_family(links, rv.owner.op.family, piece.arguments[1].expression, data, shape)
    if name != "Censored":
        return _elementwise(links, name, piece.arguments[1:], data, shape)
    *arguments, upper = piece.arguments[1:]
    if len(arguments) == 1:  # an Exponential is a Weibull, which has a survival function
        unit = Argument("alpha", Known(lambda _: 1.0), None)
        arguments = [unit, Argument("beta", arguments[0].expression ** -1.0, None)]
    bound = np.broadcast_to(data.probe(upper.expression)[..., 0], shape).ravel()
    if not np.all(bound > 0):
        raise InvalidInputError(f"The censoring bounds of {factor.name!r} must be positive.")
    groups = _groups(links, "Weibull", arguments, data, shape)
    return by_groups(shape, ((own, Censored(law, bound[own])) for own, law in groups))


def _broadcast(law: Law, shape: Shape) -> Law:
    return take(law, np.broadcast_to(positions(law.batch_shape), shape))


def _unparsed(factor: Factor, rv: Any, data: Binding, shape: Shape) -> Law:
    """A distribution that is outside the algebra has a law only if its parameters are known."""
    if factor.unknowns - {factor.name} or not hasattr(rv.owner.op, "dist_params"):
        raise NotConjugateError(factor.obstacle)
    parameters = [data.value(v) for v in rv.owner.op.dist_params(rv.owner)]
    return _broadcast(_textbook(factor.distribution, *parameters), shape)


def _elementwise(links: LinkLaws, name: str, arguments: Any, data: Binding, shape: Shape) -> Law:
    if not any(argument.expression.unknowns for argument in arguments):
        values = (data.probe(argument.expression)[..., 0] for argument in arguments)
        return _broadcast(_textbook(name, *values), shape)
    return by_groups(shape, _groups(links, name, arguments, data, shape))


def _groups(
    links: LinkLaws, name: str, arguments: Any, data: Binding, shape: Shape
) -> Iterator[tuple[Array, Law]]:
    """Rows whose unknown parameter has one kind of law, with their predictive law."""
    unknown = [argument for argument in arguments if argument.expression.unknowns] or arguments[-1:]
    link, *others = unknown
    if others or (name, link.name) not in _COMPOUNDS:
        listed = " and ".join(argument.name for argument in unknown)
        raise NotConjugateError(f"no named law is a {name} with unknown {listed}")
    terms = links.terms(link.expression, data).broadcast_to(shape)
    for rows, law in links.scalar_groups(terms, data):
        known = isinstance(law, Point)
        values: list[Any] = [
            (law.mean() if known else law)
            if argument is link
            else np.broadcast_to(data.probe(argument.expression)[..., 0], shape).ravel()[rows]
            for argument in arguments
        ]
        yield rows, _textbook(name, *values) if known else _COMPOUNDS[name, link.name](*values)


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
