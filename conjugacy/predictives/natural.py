"""The predictive law of any exponential family under its generic conjugate prior."""

import numpy as np

from conjugacy.algebra.expressions import Expression
from conjugacy.errors import NotConjugateError
from conjugacy.families import Family, Law
from conjugacy.families.laws.derived import positions, take
from conjugacy.families.laws.gathered import Gathered
from conjugacy.families.priors.domain import some_natural
from conjugacy.families.priors.predictive import Predictive
from conjugacy.graph.binding import Binding
from conjugacy.model.natural import as_vectors, core_of
from conjugacy.predictives.link_laws import LinkLaws, by_groups

type Shape = tuple[int, ...]


def _pick(law: Law, index: np.ndarray) -> Law:
    return (
        take(law, index)
        if law.domains and not isinstance(law, Predictive)
        else Gathered(law, index)
    )


def of_family(links: LinkLaws, family: Family, eta: Expression, data: Binding, shape: Shape) -> Law:
    """Each row's η must be known, or be one whole η of a variable with that family's prior."""
    if 0 in shape:
        return Gathered(family.from_natural(some_natural(family)), positions(shape))
    if not eta.unknowns:
        law = family.from_natural(as_vectors(family, data.probe(eta)[..., 0]))
        return _pick(law, np.broadcast_to(positions(law.batch_shape), shape))
    k = family.n_statistics
    terms = links.terms(eta, data).broadcast_to(shape + (k,) * core_of(family))
    slope, ids = (array.reshape(-1, k) for array in terms.single())
    whole = (slope == 1).all() and (np.diff(ids) == 1).all() and not terms.constant.any()
    groups = []
    for atom, rows, element in links.by_atom(ids[:, 0]):
        prior = links.marginal(atom.variable) if atom and atom.variable and not atom.chain else None
        if (
            not whole
            or (element % k).any()
            or getattr(prior, "family", None) != family
            or not hasattr(prior, "predictive")
        ):
            raise NotConjugateError(f"its eta does not have the conjugate prior of {family}")
        groups.append((rows, _pick(prior.predictive(), element // k)))  # type: ignore[union-attr]
    if len(groups) > 1 and family.event_shape and not groups[0][1].domains:
        raise NotConjugateError("its rows are vectors whose eta come from several variables")
    return by_groups(shape, iter(groups))
