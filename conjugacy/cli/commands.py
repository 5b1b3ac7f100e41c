"""The subcommands. Each says its result, records it for JSON, and returns an exit code."""

import logging
import warnings
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from conjugacy.checking import Report, check
from conjugacy.cli.comparison import moments_table
from conjugacy.cli.console import Console
from conjugacy.cli.problems import Problem, Sources
from conjugacy.cli.scripts import Script
from conjugacy.cli.solutions import Moments, Solution
from conjugacy.cli.status import VERDICTS, Status
from conjugacy.errors import InvalidInputError
from conjugacy.inference.explanation import explain
from conjugacy.log import log
from conjugacy.routes.trees import Labels
from conjugacy.streams.archives import is_saved, lock_for, require_replaceable
from conjugacy.streams.summarizing import summarize
from conjugacy.tables.chunks import shown
from conjugacy.tables.frames import FileFrame

DPI = 130


class Job:
    """The script, files and console that every subcommand works with."""

    def __init__(self, script: Script, arguments: Namespace, console: Console) -> None:
        self.script, self.arguments, self.console = script, arguments, console
        self.sources = Sources(script, arguments)

    def open(self) -> Problem:
        """Build the model, and make the output's folder before any long work."""
        problem = self.sources.problem()
        if (folder := getattr(self.arguments, "out", None)) is not None:
            folder.mkdir(parents=True, exist_ok=True)
        rows = "" if problem.rows is None else f": {problem.rows:,} rows from {self.sources}"
        self.console.say(f"{self.script.name}{rows}\n")
        self.console.document |= {"model": self.script.name, "rows": problem.rows}
        self.state_assumptions(problem.frame)
        return problem

    def state_assumptions(self, frame: FileFrame | None) -> None:
        """Say what a bundled model, which was written for other data, makes of a user's."""
        if not self.script.is_bundled or self.script.on_example:
            return
        settings = self.script.settings()
        self.console.document |= {"assumptions": self.script.assumptions(), "settings": settings}
        if frame is not None:
            headers = {name: reading.header for name, reading in frame.readings.items()}
            used = {name: headers[name] for name in frame.used}
            unused = [header for name, header in headers.items() if name not in used]
            self.console.document |= {"columns": used, "unused_columns": unused}
            pairs = (n if n == header else f"{n} = {header!r}" for n, header in used.items())
            self.console.say(f"Columns:  {', '.join(pairs)}")
            if unused:
                self.console.say(f"Not used: {shown(unused)}")
        self.console.say(f"Model:    {self.script.assumptions()}")
        given = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        self.console.say(f"Settings: {given} (change them with --set)\n" if given else "")

    def solve(self, problem: Problem) -> Solution:
        """Find the posterior, and say how it was found."""
        solution = Solution(problem.model, problem.statistics, self.arguments)
        self.console.document = {
            "posterior": _plain(solution.moments),
            **self.console.document,
            "method": solution.method,
            "log_evidence": solution.log_evidence,
            "labels": _axis_labels(problem.labels, solution.names),
        }
        if solution.closed_form is not None:
            self.console.say(solution.closed_form)
        else:
            self.console.say(explain(problem.model, data=problem.statistics).headline)
        return solution

    def compare(self, problem: Problem, columns: Mapping[str, Mapping[str, Moments]]) -> None:
        """Print moments side by side."""
        self.console.say(f"\n{moments_table(columns, problem.labels)}")

    def judge(self, draws: xr.DataTree, problem: Problem) -> Report:
        """Check some draws against the exact answer, and print the report."""
        report = check(draws, problem.model, data=problem.statistics)
        self.console.say(report)
        self.console.document["check"] = report.to_dict()
        return report

    def save(self, figures: Mapping[str, Any], draws: Mapping[str, xr.DataTree]) -> None:
        """Save MODEL_NAME.png and MODEL_NAME.nc, so that models can share a folder."""
        stem, paths = self.arguments.out / self.script.name, []
        for name, figure in figures.items():
            paths.append(f"{stem}_{name}.png")
            figure.savefig(paths[-1], dpi=DPI)
        for name, tree in draws.items():
            paths.append(f"{stem}_{name}.nc")
            tree.to_netcdf(paths[-1], engine="h5netcdf")
        self.console.say(f"\nSaved {', '.join(paths)}")
        self.console.document["saved"] = paths


def _axis_labels(labels: Labels, names: list[str]) -> dict[str, list[list[str] | None]]:
    """List the labels along each axis of each variable that has dims."""
    return {
        name: [list(map(str, labels.coords.get(dim, ()))) or None for dim in labels.dims[name]]
        for name in names
        if labels.dims.get(name)
    }


def _plain(moments: Mapping[str, Moments]) -> dict[str, Any]:
    return {name: each.to_dict() for name, each in moments.items()}


def print_posterior(job: Job) -> Status:
    """Do `conjugacy posterior`."""
    solution = job.solve(problem := job.open())
    if solution.closed_form is None:
        job.compare(problem, {"posterior": solution.moments})
    if job.arguments.out is not None:
        job.save({}, {"draws": solution.draws})
    return Status.OK


def run_beside_nuts(job: Job) -> Status:
    """Do `conjugacy run`."""
    if job.sources.saved:
        warnings.warn("NUTS needs rows, so with saved statistics there is no check.", stacklevel=1)
        return print_posterior(job)
    solution = job.solve(problem := job.open())
    theirs = solution.by_pymc()
    sampled = {name: Moments.of_draws(theirs, name) for name in solution.names}
    job.console.document["nuts"] = _plain(sampled)
    sampler = "PyMC" if problem.model.discrete_value_vars else "NUTS"
    ours = "exact" if all(each.exact for each in solution.moments.values()) else "conjugacy"
    alone = solution.method == "pm.sample"
    job.compare(problem, ({} if alone else {ours: solution.moments}) | {sampler: sampled})
    job.console.say(f"\n{sampler}'s draws against the exact answer:")
    report = job.judge(theirs, problem)
    figures = job.script.report(problem.frame, problem.model, solution.draws)
    if job.arguments.out is not None:
        job.save({"check": report.plot(), **figures}, {"draws": solution.draws, "nuts": theirs})
    return VERDICTS[report.verdict]


def print_plan(job: Job) -> Status:
    """Do `conjugacy explain`."""
    problem = job.open()
    plan = explain(problem.model, data=problem.statistics)
    job.console.say(plan)
    variables = {
        row.variable: {"prior": row.prior, "how": row.how, "why": row.why} for row in plan.rows
    }
    job.console.document |= {"method": plan.method, "plan": plan.headline, "variables": variables}
    return Status.OK


def check_draws(job: Job) -> Status:
    """Do `conjugacy check`."""
    draws = _read_draws(job.arguments.draws_file)
    report = job.judge(draws, job.open())
    if job.arguments.out is not None:
        job.save({"check": report.plot()}, {})
    return VERDICTS[report.verdict]


def _read_draws(path: Path) -> xr.DataTree:
    if not path.is_file():
        raise InvalidInputError(f"There is no file {str(path)!r}.")
    try:
        return xr.load_datatree(path, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InvalidInputError(
            f"{path} is no NetCDF-4 file of draws, as idata.to_netcdf(path) writes: {error}"
        ) from None


def save_statistics(job: Job) -> Status:
    """Do `conjugacy summarize`."""
    out, add = job.arguments.out.expanduser(), job.arguments.add
    if not out.parent.is_dir():
        raise InvalidInputError(f"There is no folder {str(out.parent)!r} to save {out.name} in.")
    require_replaceable(out)
    with lock_for(out):  # another command may be adding to the same file
        if is_saved(out) and not (add or job.arguments.replace):
            raise InvalidInputError(f"{out} exists. Give --add to add to it, or --replace.")
        earlier = [out] if add and is_saved(out) else []
        statistics, frame = job.sources.summarized([*earlier, *job.sources.saved])
        if not job.sources.tables:  # no rows have shown that these are the script's statistics
            summarize(job.sources.model_for(statistics), statistics)
        statistics.save(out)
    job.state_assumptions(frame)
    job.console.say(f"{out} holds {statistics}")
    job.console.document |= {
        "saved": [str(out)],
        "rows": statistics.rows,
        "fingerprint": statistics.fingerprint,
    }
    return Status.OK


COMMANDS = {
    "run": run_beside_nuts,
    "posterior": print_posterior,
    "explain": print_plan,
    "check": check_draws,
    "summarize": save_statistics,
}


def perform(script: Script, arguments: Namespace, console: Console) -> Status:
    """Run the subcommand that the arguments name."""
    job = Job(script, arguments, console)
    level = log.level
    log.setLevel(logging.WARNING)  # the method is part of the result here
    try:
        with job.sources.named_in_errors():
            return COMMANDS[arguments.command](job)
    finally:
        log.setLevel(level)
