"""The record of a distribution: its log density, the ranges of its arguments, and its laws."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from conjugacy.algebra import steps
from conjugacy.algebra.expressions import Expression
from conjugacy.algebra.steps import Domain
from conjugacy.errors import NotConjugateError
from conjugacy.families import Law
from conjugacy.families.laws.mixing import COMPOUNDS
from conjugacy.families.laws.textbook import textbook_law
from conjugacy.model.factors import Argument, Piece, Space
from conjugacy.model.ranges import Range


def named_law(name: str, *parameters: np.ndarray) -> Law:
    """The toolkit's law of that name, at known parameters."""
    law = textbook_law(name, *parameters)
    if law is None:
        raise NotConjugateError(f"its {name} distribution is not among the named laws")
    return law


@dataclass(frozen=True, eq=False)
class Density:
    """All that is known of one distribution.

    `arguments` maps the name of the value, and then of each parameter, to its range and the number
    of axes that one element has. `define` writes the log density of expressions in that order, or
    returns None where it has no conjugate form. `own_law` makes the law at known parameters, where
    the toolkit has none of this name.
    """

    name: str
    support: Space
    arguments: dict[str, tuple[Range | None, int]]
    define: Callable[..., Piece | None]
    own_law: Callable[..., Law] | None = None

    def __call__(self, *expressions: Expression, **options: object) -> Piece | None:
        """The log density, with the arguments attached so that data can be checked against them."""
        arguments = tuple(
            Argument(name, confined(expression, allowed), allowed, core)
            for expression, (name, (allowed, core)) in zip(
                expressions, self.arguments.items(), strict=True
            )
        )
        if self.support == Space.DISCRETE and expressions[0].unknowns:
            return None
        piece = self.define(*(argument.expression for argument in arguments), **options)
        return piece and replace(piece, arguments=arguments + piece.arguments)

    def law(self, *parameters: np.ndarray) -> Law:
        """The law of the value at known parameters."""
        return self.own_law(*parameters) if self.own_law else named_law(self.name, *parameters)

    def predictive(self, unknown: str) -> Callable[..., Law] | None:
        """What makes the named law of the value once the parameter `unknown` is integrated out.

        It takes the parameters, with that one as a law. Where there is none, the predictive is
        computed from the log density.
        """
        return COMPOUNDS.get((self.name, unknown))


def confined(expression: Expression, allowed: Range | None) -> Expression:
    """The expression, made NaN outside its range unless it is proved to stay inside."""
    if allowed is None or not expression.unknowns:
        return expression
    if allowed.domain == Domain.UNIT and expression.domain > Domain.UNIT:
        return expression.apply(steps.IF_PROBABILITY)
    if allowed.domain == Domain.POSITIVE and expression.domain > Domain.SIGNED:
        return expression.apply(steps.IF_POSITIVE)
    return expression


def density(
    name: str,
    support: Space,
    law: Callable[..., Law] | None = None,
    **arguments: Range | tuple[Range | None, int] | None,
) -> Callable[[Callable[..., Piece | None]], Density]:
    """Turn a function that writes a log density into the record of its distribution."""
    described = {key: a if isinstance(a, tuple) else (a, 0) for key, a in arguments.items()}
    return lambda define: Density(name, support, described, define, law)
