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
from conjugacy.routes.runs import listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_ROWS = 20
HEADER = ("variable", "against", "worst test", "element", "error / mcse", "result")


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """The verdict of `check`, with its evidence. It is true if the draws passed.

    Attributes
    ----------
    verdict : {"passed", "failed", "incomplete"}
    reasons : list of str
        A sentence for each reason why the verdict is not "passed".
    tests : pandas.DataFrame
        The worst element for each variable, law and kind of test. `z` is `error / mcse`, and
        `p_value` allows for the number of comparisons.
    summary : pandas.DataFrame
        A row for each element: its mean and sd beside the exact ones, its ESS and its R-hat.
    unchecked : dict
        Each free variable that no evidence covers, with the reason.
    detectable : dict
        Each variable's smallest shift that would be caught 9 times in 10, in standard deviations
        of the law that it was held against.
    divergences : int or None
        The sampler's own count, if it keeps one.
    notes : list of str
        Whatever else bears on the verdict.
    evidence : dict
        For each variable and Deterministic, the list of what it was held against.
    unseen : list of str
        The faults that this evidence could not have shown.

    Examples
    --------
    >>> with pm.Model():
    ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5])
    ...     report = cj.check(cj.sample(random_seed=2, quiet=True))
    >>> report.evidence
    {'rate': ['Gamma posterior']}
    """

    verdict: Literal["passed", "failed", "incomplete"]
    reasons: list[str]
    tests: pd.DataFrame
    summary: pd.DataFrame
    unchecked: dict[str, str]
    detectable: dict[str, float]
    divergences: int | None
    notes: list[str]
    evidence: dict[str, list[str]]
    unseen: list[str]
    _draws: Draws = field(kw_only=True)
    _findings: Findings = field(kw_only=True)

    @property
    def passed(self) -> bool:
        """Whether the verdict is "passed"."""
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
        """Convert the report to plain values that JSON can hold.

        Returns
        -------
        dict
            Every attribute, with each table as a list of rows. None stands for NaN and infinity.
        """
        names = "verdict passed reasons unchecked notes r_hat ess divergences detectable_bias"
        found = {
            name: getattr(self, name)
            for name in [*names.split(), "detectable", "evidence", "unseen"]
        }
        found["tests"] = self.tests.to_dict("records")
        found["summary"] = self.summary.rename_axis("element").reset_index().to_dict("records")
        return json.loads(json.dumps(found), parse_constant=lambda _: None)

    def plot(self, var_names: str | Sequence[str] | None = None, max_panels: int = 12) -> "Figure":
        """Draw the exact density over a histogram of each element's draws.

        An element with no known marginal shows its scores under a standard normal density.
        Variables that failed come first, with red titles.

        Parameters
        ----------
        var_names : str or sequence of str, optional
            The free variables to show. By default, all of them.
        max_panels : int, default 12
            If there are more elements than this, the worst ones of each variable are shown.

        Returns
        -------
        matplotlib.figure.Figure
            It is not held by pyplot: save it, or make it the last expression of a notebook's cell.
        """
        from conjugacy.checking.plots import plot_draws  # loads Matplotlib

        failed = set(self.tests["variable"][~self.tests["passed"]])
        return plot_draws(self._draws, self._findings, self.verdict, failed, var_names, max_panels)

    def _headline(self) -> str:
        if self.tests.empty:
            return f"Check {self.verdict}: nothing was compared."
        count = f"{self.tests['comparisons'].sum():,} comparisons of {self._draws.count:,} draws"
        target = "posterior" if self.unseen else "exact posterior"
        return f"Check {self.verdict}: {count} with the {target}."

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
        covered: dict[str, list[str]] = {}
        for name, kinds in self.evidence.items():
            covered.setdefault("; ".join(kinds), []).append(name)
        lines += [f"Evidence for {listed(names)}: {kinds}." for kinds, names in covered.items()]
        if self.unseen:
            lines.append(f"It could not have seen: {'; '.join(self.unseen)}.")
        return [line for line in [*lines, *self.reasons, *self.notes] if line]

    def __repr__(self) -> str:
        table = [] if self.tests.empty else [text_table(HEADER, self._rows())]
        return "\n".join([self._headline(), *table, *self._lines()])

    def _repr_html_(self) -> str:
        table = html_table(HEADER, self._rows(), self._headline())
        return table + html_table([], [[line] for line in self._lines()])
