"""`check`: from draws and a model to a verdict."""

from typing import Any

import numpy as np
import pandas as pd

from conjugacy.checking.comparison import compare
from conjugacy.checking.deterministics import compare_deterministics
from conjugacy.checking.diagnostics import count_divergences, summarise
from conjugacy.checking.draws import MIN_LENGTH, Draws, posterior_of, read_draws, sift
from conjugacy.checking.report import Report
from conjugacy.checking.scores import Findings, Scores
from conjugacy.checking.significance import Tests, run_tests
from conjugacy.inference.bambi import as_pymc
from conjugacy.inference.inputs import bind
from conjugacy.routes.runs import MAX_RHAT, MIN_DRAWS, listed


def _failures(tests: pd.DataFrame) -> list[str]:
    failed = tests[~tests["passed"]].sort_values("p_value", kind="stable")
    return [
        f"Failed: {name!r} differs from its {own['against'].iloc[0]} in "
        f"{', '.join(own['test'].unique())}; worst at {own['element'].iloc[0]}."
        for name, own in failed.groupby("variable", sort=False)
    ]


def _poor_mixing(summary: pd.DataFrame, draws: Draws) -> list[str]:
    """Apply the thresholds at which `sample` and `pm.sample` warn."""
    doubts, needed = [], MIN_DRAWS * draws.chains
    if draws.count < needed:
        doubts.append(f"Too few draws: {draws.count}, and {needed} effective ones are needed.")
    elif (ess := summary["ess"].min()) < needed:
        where = summary["ess"].idxmin()
        doubts.append(f"Too few effective draws: {ess:.0f} of {where}, and {needed} are needed.")
    if (r_hat := summary["r_hat"].max()) > MAX_RHAT:
        where = summary["r_hat"].idxmax()
        doubts.append(f"The chains disagree: R-hat is {r_hat:.3f} for {where}, over {MAX_RHAT}.")
    return doubts


def _open_questions(idata: Any, findings: Findings, tests: Tests) -> list[str]:
    """The reasons against a pass, other than failures and poor mixing."""
    doubts = findings.doubts + [f"A tail may be unvisited: {tail}." for tail in tests.thin_tails]
    if problem := posterior_of(idata).attrs.get("not_converged"):
        doubts.append(f"The sampler reported that it had not converged: {problem}.")
    # Against an exact law, the tests themselves see whatever a divergence has cost.
    if findings.nearby and (count := count_divergences(idata)):
        doubts.append(f"{count:,} draws diverged, and no exact law shows what they missed.")
    for why in dict.fromkeys(findings.unchecked.values()):
        names = [name for name, own in findings.unchecked.items() if own == why]
        doubts.append(f"Not checked: {listed(names)}: {why}.")
    return doubts


def _evidence(scores: list[Scores], findings: Findings) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for group in scores:
        if group.against not in found.setdefault(group.variable, []):
            found[group.variable].append(group.against)
    return found | {name: ["recomputed from the free variables"] for name in findings.recomputed}


def _unseen(findings: Findings) -> list[str]:
    """The faults that evidence from near the draws leaves open."""
    nearby = [name for name in findings.nearby if name not in findings.unchecked]
    if not nearby:
        return []
    unseen = []
    if names := [name for name in nearby if name not in findings.probed]:
        unseen.append(f"a thin tail of {listed(names)} that the draws never enter")
    if names := [name for name in nearby if name not in findings.searched]:
        unseen.append(f"a separate mode of {listed(names)}")
    if findings.searched_jointly:
        return [*unseen, "a mode that the search missed"]
    return [*unseen, "a separate mode that differs in many coordinates at once"]


def check(idata: Any, model: Any = None, *, data: Any = None) -> Report:
    """Test whether any sampler's draws follow the model's posterior.

    Each variable is held against its exact law where one can be derived. The others are held
    against identities that the gradient of PyMC's own log density obeys under the posterior.
    Tails and modes that the draws missed are sought, and Deterministics are recomputed.

    Parameters
    ----------
    idata : xarray.DataTree or xarray.Dataset
        The result of a sampler, or its `posterior` group alone. It is not changed.
    model : pymc.Model or bambi.Model, optional
        The model that was sampled. By default, that of the enclosing `with` block.
    data : optional
        Rows that replace the model's own, in any form that `posterior` takes.

    Returns
    -------
    Report
        Its verdict is "failed" if a draw is impossible, or the draws are wrong by more than Monte
        Carlo error allows; right draws fail at most 1% of the time. It is "incomplete" if a
        variable could not be checked, or the chains mixed too poorly to vouch for. Otherwise it is
        "passed". The same draws always get the same report.

    Raises
    ------
    InvalidInputError
        If `idata` holds no draws, or draws of other shapes than the model's variables.

    Examples
    --------
    >>> import pymc as pm
    >>> import conjugacy as cj
    >>> with pm.Model():
    ...     y = pm.Binomial("y", 10, pm.Beta("p", 2, 5), observed=3)
    ...     idata = cj.sample(random_seed=1, quiet=True)
    ...     report = cj.check(idata)
    >>> report.verdict
    'passed'
    """
    idata, model = as_pymc(idata, model, data)
    inputs = bind(model, data)
    free = inputs.data.graph.free
    given, impossible = sift(read_draws(idata, inputs.data), inputs.data)
    draws, findings = given, Findings(impossible=impossible)
    for name in free:
        if name not in draws.values and name not in impossible:
            findings.unchecked[name] = "it is not among the draws"
    with np.errstate(all="ignore"):
        if draws.values:
            # A stream of its own, as the draws may well have come from a small seed.
            rng = np.random.default_rng(list(b"conjugacy.check"))
            draws = compare(inputs, given, findings, rng)
            if not inputs.statistics:  # or the rows that a Deterministic may read are gone
                compare_deterministics(idata, inputs.data, given, findings)
        summary = summarise(draws, findings.exact)
    for group in findings.scores:
        if np.isnan(group.values).any():
            findings.unchecked[group.variable] = f"its {group.against} could not be evaluated"
    testable = draws.length >= MIN_LENGTH
    scores = [group for group in findings.scores if testable and not np.isnan(group.values).any()]
    ess = summary.groupby("variable")["ess"].min()
    slow = {str(name): 2 * draws.count / size for name, size in ess[ess < MIN_DRAWS].items()}
    tests = run_tests(scores, draws.chains, slow, findings.gaps)

    failures = [f"Failed: for {name}, {why}." for name, why in impossible.items()]
    failures += _failures(tests.table)
    doubts = _poor_mixing(summary, draws) + _open_questions(idata, findings, tests)
    if tests.table.empty and not doubts and not failures:
        doubts.append("Nothing could be compared." if free else "The model has no free variables.")
    return Report(
        verdict="failed" if failures else "incomplete" if doubts else "passed",
        reasons=failures + doubts,
        tests=tests.table,
        summary=summary,
        unchecked=findings.unchecked,
        detectable={name: bias for name, bias in tests.detectable.items() if name in draws.values},
        divergences=count_divergences(idata),
        notes=findings.notes,
        evidence=_evidence(scores, findings),
        unseen=_unseen(findings),
        _draws=draws,
        _findings=findings,
    )
