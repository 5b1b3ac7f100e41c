"""`bayes_factor`: the ratio of two models' evidence for the same observations."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from conjugacy.errors import InvalidInputError
from conjugacy.inference.exact import Posterior
from conjugacy.streams.identity import MODULUS


@dataclass(frozen=True)
class _Evidence:
    """`rows` has each likelihood's values, flat, or is None if some were not kept."""

    log: float
    rows: list[np.ndarray] | None
    discrete: set[bool]


def _of_posterior(post: Posterior, which: str) -> _Evidence:
    if post.log_evidence is None:
        raise InvalidInputError(f"The {which} model has no evidence: {post.evidence_reason}.")
    observed = post.inputs.data.graph.observed
    batches = {name: post.inputs.rows_of(name) for name in observed}
    rows = [
        np.concatenate([data.observation(name).ravel() for data in kept])
        for name, kept in batches.items()
        if kept is not None
    ]
    discrete = {not rv.type.dtype.startswith("float") for rv in observed.values()}
    return _Evidence(post.log_evidence, rows if len(rows) == len(observed) else None, discrete)


def _evidence(result: Any, which: str) -> _Evidence:
    if isinstance(result, Posterior):
        return _of_posterior(result, which)
    if not isinstance(result, xr.DataTree) or "posterior" not in result.children:
        raise InvalidInputError(
            f"The {which} argument must come from cj.posterior or cj.sample, not be {type(result)}."
        )
    attrs = result["posterior"].attrs
    if (log := attrs.get("log_evidence")) is None:
        reason = attrs.get("evidence_reason", "they did not come from cj.sample")
        raise InvalidInputError(f"The {which} draws have no log_evidence: {reason}.")
    if "not_converged" in attrs:
        raise InvalidInputError(
            f"The {which} draws have not converged, so their evidence is in doubt: "
            f"{attrs['not_converged']}."
        )
    if "observed_data" not in result.children:
        return _Evidence(float(log), None, set())
    rows = [array.values.ravel() for array in result["observed_data"].data_vars.values()]
    return _Evidence(float(log), rows, {array.dtype.kind != "f" for array in rows})


def _same_rows(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    """Names do not matter. Where the models divide the rows differently, nor can their order."""
    if sorted(map(len, first)) == sorted(map(len, second)):
        one, other = (sorted((a + 0.0).astype(float).tobytes() for a in s) for s in (first, second))
        return one == other
    left, right = (np.sort(np.concatenate([[], *side])) for side in (first, second))
    return np.array_equal(left, right)


def _digests(result: Any) -> int:
    if not isinstance(result, Posterior):
        raise InvalidInputError(
            "The observations behind one of the results were not kept, so they cannot be held "
            "against the draws'. Subtract the two log evidences if you know that they are the same."
        )
    return sum(map(result.inputs.digest_of, result.inputs.data.graph.observed)) % MODULUS


def bayes_factor(post: Any, other: Any, *, log: bool = False) -> float:
    """Compute p(data | first model) / p(data | second model).

    Parameters
    ----------
    post, other : Posterior or xarray.DataTree
        Results of `posterior`, or of `sample` if they have a `log_evidence`, for the same data.
    log : bool
        Whether to return the logarithm, which does not overflow.

    Returns
    -------
    float

    Raises
    ------
    InvalidInputError
        If the observed data differ, or if a model has no evidence. The message says why.

    Examples
    --------
    >>> with pm.Model() as flat:
    ...     y = pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 1, 1])
    >>> with pm.Model() as fair:
    ...     y = pm.Bernoulli("y", pm.Beta("p", 2, 2), observed=[1, 1, 1])
    >>> round(cj.bayes_factor(cj.posterior(flat), cj.posterior(fair)), 2)
    1.25
    """
    first, second = _evidence(post, "first"), _evidence(other, "second")
    if first.rows is not None and second.rows is not None:
        same = _same_rows(first.rows, second.rows)
    else:
        same = _digests(post) == _digests(other)
    if not same:
        raise InvalidInputError(
            "A Bayes factor compares two models of the same observed data, but these differ."
        )
    if first.discrete and second.discrete and first.discrete != second.discrete:
        warnings.warn(
            "One model gives the data a probability and the other a density, so their ratio "
            "depends on the data's units.",
            UserWarning,
            stacklevel=2,
        )
    with np.errstate(over="ignore"):
        return first.log - second.log if log else float(np.exp(first.log - second.log))
