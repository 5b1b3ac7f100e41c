"""What `maxent` returns where the support can be summed or integrated over."""

from typing import Any, Self

import numpy as np
from scipy.special import rel_entr

from conjugacy.families.arrays import Array
from conjugacy.families.custom.family import CustomFamily
from conjugacy.families.custom.member import CustomMember
from conjugacy.families.family import Member, nats_in
from conjugacy.families.support import Table
from conjugacy.maximum_entropy.dual import Trace


class Entropy(float):
    """An entropy in nats. Calling it gives the same in any unit, as on every other family."""

    def __call__(self, unit: str = "nats") -> float:
        return self / nats_in(unit)


class Solution(Member):
    """A member that was solved for. A solver that does not converge raises, and makes none."""

    converged = True
    on_boundary = False
    trace: Trace
    targets: Array

    def solved(self, targets: Array, trace: Trace) -> Self:
        """Record the targets and the solver's course, and return this member."""
        self.targets, self.trace = targets, trace
        return self

    @property
    def entropy(self) -> Entropy:  # type: ignore[override]
        """-E log p(x)."""
        return Entropy(self._entropy())

    @property
    def kl_from_base(self) -> float:
        """E log p(x) / h(x), which is what was minimised. It is a KL if h sums to one."""
        return float(-self._entropy() - self._expected_log_base())

    @property
    def moment_error(self) -> float:
        """The largest |E t(x) - target|."""
        return float(np.abs(self.mean_parameters - self.targets).max(initial=0))


class MaxEnt(Solution, CustomMember):
    """The distribution p(x) = h(x) exp(λ · t(x)) / Z that `maxent` found.

    It has the methods of any `Member`, and λ is its `natural`.

    Attributes
    ----------
    targets : array of shape (k,)
        The moments that were asked for.
    trace : Trace
        The solver's course.
    on_boundary : bool
        Whether the targets leave no mass for some states. The family's h is then zero on those, so
        that λ stays finite and p is the exact limit.

    Examples
    --------
    >>> waiting = cj.maxent(lambda x: x, 2, support=(0, np.inf))
    >>> waiting.natural, waiting.entropy
    (array([-0.5]), 1.6931)
    """

    family: CustomFamily

    def kl(self, other: Any, unit: str = "nats") -> Array:
        """KL(self ‖ other). On one finite support, the two may have different statistics."""
        ours, theirs = self.family.support, getattr(getattr(other, "family", None), "support", None)
        finite = isinstance(ours, Table) and isinstance(theirs, Table)
        if finite and np.array_equal(ours.states, theirs.states):  # type: ignore[attr-defined, union-attr]
            return rel_entr(self.probabilities, other.probabilities).sum(axis=-1) / nats_in(unit)
        return super().kl(other, unit)
