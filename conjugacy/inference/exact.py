"""`posterior`: the closed form, where the whole model has one."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from conjugacy.algebra.expressions import Points
from conjugacy.engines.collapsed import Collapsed
from conjugacy.errors import InvalidInputError, NotConjugateError
from conjugacy.families import Law
from conjugacy.graph.factorize import Factorization, factorize
from conjugacy.graph.remainder import Remainder
from conjugacy.inference.display import html_table, text_table
from conjugacy.inference.inputs import Inputs, bind, extend
from conjugacy.inference.trees import Labels, build_tree, collect, stored_names
from conjugacy.plan import Plan, make_plan
from conjugacy.resources import require_memory

SHOWN_ELEMENTS = 10  # of each variable, when printed


class Posterior(Mapping[str, Law]):
    """The exact posterior: maps each free variable's name to its marginal law.

    It is a snapshot, which later changes to the model's data do not alter.
    """

    def __init__(self, structure: Factorization, plan: Plan, inputs: Inputs) -> None:
        self.structure, self.plan, self.inputs = structure, plan, inputs
        self.collapsed = Collapsed(structure, plan, inputs.data, inputs.statistics)
        self._nowhere = Points(inputs.data, {})
        self._laws = {n: block.law(self._nowhere) for n, block in self.collapsed.blocks.items()}

    __eq__, __hash__ = object.__eq__, object.__hash__  # type: ignore[assignment]

    def __iter__(self) -> Iterator[str]:
        return iter(self.structure.variables)

    def __len__(self) -> int:
        return len(self.structure.variables)

    def __getitem__(self, name: Any) -> Law:
        """A variable's marginal. Those of a Gaussian block are elementwise: see `covariance`."""
        name = getattr(name, "name", name)
        if name not in self._laws:
            if self.collapsed.scaled is None or name not in self.plan.gaussian:
                raise KeyError(f"{name!r} is not a free variable of the model: {list(self)}.")
            self._laws[name] = self.collapsed.scaled.marginal(name, self._laws)
        return self._laws[name]

    def covariance(self, *names: str) -> np.ndarray:
        """Of Gaussian variables' elements, flattened end to end; by default of them all."""
        names = names or self.plan.gaussian
        if self.collapsed.scaled is None or not set(names) <= set(self.plan.gaussian):
            raise InvalidInputError(f"The Gaussian variables are {list(self.plan.gaussian)}.")
        size = sum(prod(self.inputs.data.shape(name)) for name in names)
        width = self.collapsed.scaled.columns.size
        require_memory(32.0 * size * width, "That covariance", "Ask for fewer variables.")
        return self.collapsed.scaled.covariance(names, self._laws)

    @property
    def evidence_reason(self) -> str | None:
        """Why `log_evidence` is None, if it is."""
        return self.structure.unnormalised

    @cached_property
    def log_evidence(self) -> float | None:
        """log p(data), or None where the prior's mass is not known to be 1."""
        if self.evidence_reason is not None:
            return None
        with np.errstate(all="ignore"):
            total = self.collapsed.log_density(self._nowhere, 1)[0]
            constant = Remainder(self.inputs.data, [], self.collapsed.leftover)
            return float((total + constant.log_density(self._nowhere)).item())

    def sample(
        self, draws: int = 1000, *, chains: int = 4, random_seed: Any = None, var_names: Any = None
    ) -> xr.DataTree:
        """Independent joint draws, Deterministics included: `draws` in each chain."""
        if draws < 1 or chains < 1:
            raise InvalidInputError(f"draws and chains must be positive, not {draws} and {chains}.")
        data = self.inputs.data
        arrays = collect(
            data,
            lambda index, rng: self.collapsed.draw({}, len(index), rng),
            stored_names(data, var_names),
            (chains, draws),
            np.random.default_rng(random_seed),
        )
        labels = Labels.of(data, with_rows=not self.inputs.statistics)
        return build_tree(labels, arrays, {}, method="closed form")

    def update(self, data: Any) -> "Posterior":
        """The posterior after more rows: anything that `summarize` takes or returns."""
        return Posterior(self.structure, self.plan, extend(self.inputs, self.structure, data))

    def summary(self, prob: float = 0.94, var_names: Any = None) -> pd.DataFrame:
        """A row an element: mean, sd and the equal-tailed interval of mass `prob`."""
        labels, tables = Labels.of(self.inputs.data, with_rows=False), []
        for name in [var_names] if isinstance(var_names, str) else var_names or self:
            law = self[name]
            try:
                lower, upper = law.interval(prob)
            except NotImplementedError:  # the elements have no named law
                lower = upper = np.full(law.shape, np.nan)
            ends = {f"{50 * (1 - prob):.4g}%": lower, f"{50 * (1 + prob):.4g}%": upper}
            columns = {"mean": law.mean(), "sd": law.std(), **ends}
            index = labels.elements(name, law.shape)
            tables.append(pd.DataFrame({k: np.ravel(v) for k, v in columns.items()}, index))
        return pd.concat(tables) if tables else pd.DataFrame()

    def _table(self) -> tuple[list[str], list[list[str]]]:
        header, rows = ["variable", "law"], []
        for name, law in self.items():
            table = self.summary(var_names=name)
            header[2:] = table.columns
            for position, (label, row) in enumerate(table.head(SHOWN_ELEMENTS).iterrows()):
                at = np.unravel_index(position, law.shape)
                text = type(law).__name__ if law.event_shape else repr(law[at] if at else law)
                digits = 4 + int(
                    np.clip(np.nan_to_num(np.log10(abs(row["mean"]) / row["sd"] + 1)), 0, 11)
                )
                rows.append(
                    [
                        str(label),
                        text,
                        *(f"{v:.{4 if k == 'sd' else digits}g}" for k, v in row.items()),
                    ]
                )
            if len(table) > SHOWN_ELEMENTS:
                rows.append([f"... {len(table) - SHOWN_ELEMENTS:,} more", *[""] * 5])
        return header, rows

    def _caption(self) -> str:
        if self.log_evidence is None:
            return f"Exact posterior. No evidence: {self.evidence_reason}."
        return f"Exact posterior, log evidence {self.log_evidence:.6g}"

    def __repr__(self) -> str:
        return f"{self._caption()}\n{text_table(*self._table())}"

    def _repr_html_(self) -> str:
        return html_table(*self._table(), self._caption())


def posterior(model: Any = None, *, data: Any = None) -> Posterior:
    """The posterior in closed form, or NotConjugateError saying why there is none.

    `data` replaces the model's rows: anything that `summarize` takes or returns.
    """
    inputs = bind(model, data)
    structure = factorize(inputs.data.graph)
    plan = make_plan(structure.variables, structure.factors)
    if not plan.closed_form:
        for factor in structure.factors.values():
            factor.validate(inputs.data)
        reasons = [f"  {name}: {why}" for name, why in list(plan.obstacles.items())[:8]]
        raise NotConjugateError(
            "\n".join(["The model has no closed form.", *reasons, "cj.sample takes any model."])
        )
    return Posterior(structure, plan, inputs)
