"""What `check` found."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from conjugacy.checking.draws import Draws
from conjugacy.checking.scores import Findings
from conjugacy.inference.display import html_table, text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_ROWS = 20
HEADER = ("variable", "against", "worst test", "element", "error / mcse", "result")


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """`tests` has the worst element of each variable for each law and kind of test.

    Its p-values allow for the number of comparisons. `summary` has a row an element.
    `reasons` says why the verdict is not "passed", and `unchecked` what could not be compared.
    `detectable` is each variable's smallest shift, in standard deviations of the law that it was
    held against, that would be caught 9 times in 10.
    """

    verdict: Literal["passed", "failed", "incomplete"]
    reasons: list[str]
    tests: pd.DataFrame
    summary: pd.DataFrame
    unchecked: dict[str, str]
    detectable: dict[str, float]
    divergences: int | None
    notes: list[str]
    _draws: Draws = field(kw_only=True)
    _findings: Findings = field(kw_only=True)

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def __bool__(self) -> bool:
        return self.passed

    @property
    def r_hat(self) -> float | None:
        """ArviZ's largest rank-normalised R-hat; None for one chain."""
        return _finite(self.summary["r_hat"].max())

    @property
    def ess(self) -> float | None:
        """ArviZ's smallest bulk effective sample size."""
        return _finite(self.summary["ess"].min())

    @property
    def detectable_bias(self) -> float | None:
        """The smallest shift, in standard deviations, that would be caught in any variable."""
        return max(self.detectable.values(), default=None)

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold: None stands for NaN and infinity."""
        names = "verdict passed reasons unchecked notes r_hat ess divergences detectable_bias"
        found = {name: getattr(self, name) for name in [*names.split(), "detectable"]}
        found["tests"] = self.tests.to_dict("records")
        found["summary"] = self.summary.rename_axis("element").reset_index().to_dict("records")
        return json.loads(json.dumps(found), parse_constant=lambda _: None)

    def plot(self, var_names: str | Sequence[str] | None = None, max_panels: int = 12) -> "Figure":
        """The exact density over a histogram of the draws, the worst elements first.

        An element with no known marginal shows its scores under their standard normal density.
        """
        from conjugacy.checking.plots import plot_report

        return plot_report(self, self._draws, self._findings, var_names, max_panels)

    def _headline(self) -> str:
        if self.tests.empty:
            return f"Check {self.verdict}: nothing was compared."
        count = f"{self.tests['comparisons'].sum():,} comparisons of {self._draws.count:,} draws"
        return f"Check {self.verdict}: {count} with the exact posterior."

    def _rows(self) -> list[list[str]]:
        # The most extreme of many draws is always far out, so it is shown only if it fails.
        tests = self.tests[(self.tests["test"] != "tails") | ~self.tests["passed"]]
        ranked = tests.assign(size=-tests["z"].abs())
        worst = ranked.sort_values(["p_value", "size"]).drop_duplicates(["variable", "against"])
        shown = worst.head(SHOWN_ROWS).sort_index().itertuples()
        return [
            [r.variable, r.against, r.test, r.element, f"{r.z:+.1f}", "ok" if r.passed else "FAIL"]
            for r in shown
        ]

    def _lines(self) -> list[str]:
        figures = [
            ("Largest R-hat", self.r_hat, ".3f"),
            ("Smallest bulk ESS", self.ess, ",.0f"),
            ("Divergences", self.divergences, ","),
        ]
        lines = [" ".join(f"{k} {v:{spec}}." for k, v, spec in figures if v is not None)]
        if self.detectable_bias is not None:
            lines.append(f"Smallest bias that it could have seen: {self.detectable_bias:.2g} sd.")
        return [line for line in [*lines, *self.reasons, *self.notes] if line]

    def __repr__(self) -> str:
        table = [] if self.tests.empty else [text_table(HEADER, self._rows())]
        return "\n".join([self._headline(), *table, *self._lines()])

    def _repr_html_(self) -> str:
        table = html_table(HEADER, self._rows(), self._headline())
        return table + html_table([], [[line] for line in self._lines()])
