"""Find a problem's posterior by this package, and by PyMC's own samplers."""

import argparse
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from conjugacy.errors import NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import ModelGraph
from conjugacy.inference.exact import Posterior, posterior
from conjugacy.inference.sampling import sample
from conjugacy.numerics.resources import available_cores
from conjugacy.streams.statistics import Statistics

MAX_REPORTED = 1000  # elements of a Deterministic; a larger one has a value for each row
TARGET_ACCEPT = 0.95  # NUTS is the yardstick here, so it is run with care rather than speed


@dataclass(frozen=True)
class Moments:
    """A variable's mean and sd, which are either exact or those of draws."""

    mean: np.ndarray
    sd: np.ndarray
    exact: bool

    @classmethod
    def of_draws(cls, draws: xr.DataTree, name: str) -> "Moments":
        """Compute the moments of one variable's draws."""
        values = np.asarray(draws["posterior"][name], float)
        return cls(values.mean((0, 1)), values.std((0, 1)), exact=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the moments as JSON holds them."""
        return {"mean": self.mean.tolist(), "sd": self.sd.tolist(), "exact": self.exact}


def reported_deterministics(model: Any) -> list[Any]:
    """List the Deterministics that are functions of the unknowns, and not of each row."""
    data = Binding(ModelGraph(model))
    rows = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
    lengths = {
        length for name in data.graph.observed for length in data.observation(name).shape[:1]
    }

    def has_rows(variable: Any) -> bool:
        shape = data.evaluate(data.graph.deterministics[variable.name], data.probe).shape[:-1]
        reads = {*model.data_vars, *rows} & set(ancestors([variable], blockers=model.free_RVs))
        return prod(shape) > MAX_REPORTED or bool(reads and lengths & set(shape))

    return [variable for variable in model.deterministics if not has_rows(variable)]


class Solution:
    """A posterior's moments: exact where there is a closed form, and elsewhere from draws."""

    def __init__(
        self, model: Any, statistics: Statistics | None, arguments: argparse.Namespace
    ) -> None:
        self.model, self.statistics = model, statistics
        self._sampling = {
            "model": model,
            "draws": arguments.draws,
            "chains": arguments.chains,
            "cores": min(arguments.chains, available_cores()),
            "random_seed": arguments.seed,
            "target_accept": TARGET_ACCEPT,
            "progressbar": sys.stderr.isatty(),
        }
        self.closed_form: Posterior | None
        try:
            self.closed_form = posterior(model, data=statistics)
        except NotConjugateError:
            self.closed_form = None
        self.names = [v.name for v in [*model.free_RVs, *reported_deterministics(model)]]
        self.moments = {name: self._moments(name) for name in self.names}

    @cached_property
    def draws(self) -> xr.DataTree:
        """The draws of `cj.sample`."""
        return sample(data=self.statistics, var_names=self.names, **self._sampling)

    @property
    def method(self) -> str:
        """The name of the route that gave the posterior."""
        if self.closed_form is not None:
            return "closed form"
        return self.draws["posterior"].attrs.get("method", "pm.sample")

    @property
    def log_evidence(self) -> float | None:
        """The log of the marginal likelihood, where it is known."""
        if self.closed_form is not None:
            return self.closed_form.log_evidence
        return self.draws["posterior"].attrs.get("log_evidence")

    def _moments(self, name: str) -> Moments:
        if self.closed_form is not None:
            # A Deterministic may have no named law.
            with suppress(NotConjugateError, NotImplementedError):
                law = self.closed_form[name]
                return Moments(np.asarray(law.mean()), np.asarray(law.std()), exact=True)
        return Moments.of_draws(self.draws, name)

    def by_pymc(self) -> xr.DataTree:
        """Draw from the unchanged model with `pm.sample`."""
        if self.method == "pm.sample":
            return self.draws
        start: dict[str, Any] = {}
        if "mixture" in self.method:
            # NUTS cannot pass between labellings, so it starts in ours, where both can be compared.
            last = self.draws["posterior"].isel(chain=0, draw=-1)
            start["initvals"] = {rv.name: last[rv.name].values for rv in self.model.free_RVs}
            if not self.model.discrete_value_vars:
                start |= {"nuts_sampler": "nutpie", "compile_kwargs": {"jitter_rvs": set()}}
        quiet = {"quiet": not self._sampling["progressbar"], "compute_convergence_checks": False}
        return pm.sample(var_names=self.names, tune=1000, **self._sampling, **quiet, **start)
