"""`check`: from draws and a model to a verdict."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from conjugacy.checking.comparison import compare
from conjugacy.checking.diagnostics import count_divergences, summarise
from conjugacy.checking.draws import MIN_LENGTH, read_draws, sift
from conjugacy.checking.report import Report
from conjugacy.checking.scores import Findings
from conjugacy.checking.significance import run_tests
from conjugacy.inference.inputs import bind
from conjugacy.routes.runs import listed

MIN_ESS = 100
MAX_R_HAT = 1.05


def _failures(tests: pd.DataFrame) -> list[str]:
    failed = tests[~tests["passed"]].sort_values("p_value", kind="stable")
    return [
        f"Failed: {name!r} differs from its {own['against'].iloc[0]} in "
        f"{', '.join(own['test'].unique())}; worst at {own['element'].iloc[0]}."
        for name, own in failed.groupby("variable", sort=False)
    ]


def _doubts(summary: pd.DataFrame, count: int) -> list[str]:
    doubts = []
    if count < MIN_ESS:
        doubts.append(f"Too few draws: {count}, and {MIN_ESS} effective ones are needed.")
    elif (ess := summary["ess"].min()) < MIN_ESS:
        where = summary["ess"].idxmin()
        doubts.append(f"Too few effective draws: {ess:.0f} of {where}, and {MIN_ESS} are needed.")
    if (r_hat := summary["r_hat"].max()) > MAX_R_HAT:
        doubts.append(f"The chains disagree: R-hat is {r_hat:.2f} for {summary['r_hat'].idxmax()}.")
    return doubts


def check(idata: Any, model: Any = None, *, data: Any = None) -> Report:
    """Hold any sampler's draws against the model's exact posterior.

    The verdict is "failed" if some draws are impossible, or differ from the exact answer by more
    than Monte Carlo error allows; right draws fail less than 1% of the time. It is "incomplete" if
    a free variable could not be checked, or the effective draws are too few. `data` replaces the
    model's rows, as in `posterior`. The same draws always get the same report.
    """
    inputs = bind(model, data)
    free = inputs.data.graph.free
    draws, impossible = sift(read_draws(idata, inputs.data), inputs.data)
    findings = Findings(impossible=impossible)
    for name in free:
        if name not in draws.values and name not in impossible:
            findings.unchecked[name] = "it is not among the draws"
    with np.errstate(all="ignore"):
        if draws.values:
            # A stream of its own, as the draws may well have come from a small seed.
            rng = np.random.default_rng(list(b"conjugacy.check"))
            draws = compare(inputs, draws, findings, rng)
        summary = summarise(draws, findings.exact)
    for group in findings.scores:
        if np.isnan(group.values).any():
            findings.unchecked[group.variable] = f"its {group.against} could not be evaluated"
    scores = [group for group in findings.scores if not np.isnan(group.values).any()]
    ess = summary.groupby("variable")["ess"].min()
    slow = {str(name): 2 * draws.count / size for name, size in ess[ess < MIN_ESS].items()}
    testable = draws.length >= MIN_LENGTH
    tests = run_tests(scores if testable else [], draws.chains, slow)

    failures = [f"Failed: for {name}, {why}." for name, why in impossible.items()]
    failures += _failures(tests.table)
    doubts = _doubts(summary, draws.count)
    for why in dict.fromkeys(findings.unchecked.values()):
        names = [name for name, own in findings.unchecked.items() if own == why]
        doubts.append(f"Not checked: {listed(names)}: {why}.")
    if tests.table.empty and not doubts and not failures:
        doubts.append("The chains are too short." if free else "The model has no free variables.")
    verdict: Literal["passed", "failed", "incomplete"]
    verdict = "failed" if failures else "incomplete" if doubts else "passed"
    return Report(
        verdict,
        failures + doubts,
        tests.table,
        summary,
        findings.unchecked,
        {name: bias for name, bias in tests.detectable.items() if name in draws.values},
        count_divergences(idata),
        findings.notes,
        _draws=draws,
        _findings=findings,
    )
