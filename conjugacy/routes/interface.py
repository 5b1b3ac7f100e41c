"""What every route is: one way of sampling, which proposes itself for a model or declines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import xarray as xr

from conjugacy.routes.problem import Problem


@dataclass(frozen=True)
class Declined:
    """A route's answer when it will not take a model, or gives it up while running.

    `reason` completes the sentence "PyMC samples it, because ...". It is empty where the model is
    plainly not of the route's kind. `doubt` names a trouble that the route found and that PyMC's
    samplers would have too, such as separate modes. It is passed on to the user.
    """

    reason: str = ""
    doubt: str = ""


@dataclass(frozen=True)
class Account:
    """What `explain` prints: a headline, and for each free variable how it is solved and why."""

    headline: str
    notes: Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class Request:
    """What a call of `sample` asks for.

    `initvals` has each of the user's starting points, by the names of variables or of their
    transformed values. `pymc_arguments` are the call's own, for routes that run `pm.sample`.
    `reason` says why the routes before this one did not serve, and `budget` is the estimated cost
    of the route after it.
    """

    draws: int
    chains: int
    cores: int
    rng: np.random.Generator
    initvals: Sequence[Mapping[str, Any]] = ()
    progressbar: bool = False
    quiet: bool = True
    var_names: Sequence[str] | None = None
    idata_kwargs: Mapping[str, Any] = field(default_factory=dict)
    convergence_checks: bool = True
    pymc_arguments: Mapping[str, Any] = field(default_factory=dict)
    reason: str = ""
    budget: float = np.inf


class Route(Protocol):
    """A way of sampling. To add one, write such a class and list it in `choice.ROUTES`."""

    method: ClassVar[str]  # as `explain` and `posterior.attrs` name it

    @property
    def cost(self) -> float:
        """The estimated seconds for 2,000 effective draws. The cheapest route is tried first."""

    @classmethod
    def propose(cls, problem: Problem) -> Self | Declined:
        """Offer to sample the model, judging by its structure and sizes alone."""

    def explain(self) -> Account:
        """Say what `sample` would do."""

    def sample(self, request: Request) -> xr.DataTree | Declined:
        """Draw from the posterior, or give way to the next route."""
