"""`explain`: a row a variable, saying how it is solved and why."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from conjugacy.errors import NotConjugateError
from conjugacy.families import Law
from conjugacy.inference.bambi import inner_model
from conjugacy.inference.display import html_table, text_table
from conjugacy.inference.exact import Posterior
from conjugacy.inference.inputs import bind
from conjugacy.model.plan import Plan
from conjugacy.routes.choice import decide
from conjugacy.routes.collapsed import ClosedFormRoute
from conjugacy.routes.nuts import BY_PYMC


class Row(NamedTuple):
    """A free variable: its name, its prior's distribution, how it is solved, and why."""

    variable: str
    prior: str
    how: str
    why: str


@dataclass(frozen=True)
class Explanation(Mapping[str, Row]):
    """What `explain` returns: a mapping from each free variable's name to its `Row`.

    Attributes
    ----------
    method : str
        What `sample` will try first, as its `posterior.attrs["method"]` names it.
    headline : str
        The sentence that is printed above the table.
    """

    method: str
    headline: str
    rows: tuple[Row, ...]
    plan: Plan | None

    def __getitem__(self, name: str) -> Row:
        return {row.variable: row for row in self.rows}[name]

    def __iter__(self) -> Iterator[str]:
        return (row.variable for row in self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"{self.headline}\n{text_table(Row._fields, self.rows)}"

    def _repr_html_(self) -> str:
        return html_table(Row._fields, self.rows, self.headline)


def explain(
    model: Any = None, *, data: Any = None, integrate: Collection[str] | None = None
) -> Explanation:
    """Say how `sample` solves a model, and why, without sampling it.

    Parameters
    ----------
    model : pm.Model or bambi.Model, optional
        By default, the model of the enclosing `with` block.
    data, integrate : optional
        As in `sample`.

    Returns
    -------
    Explanation
        It prints as a table, and maps each free variable's name to its `prior`, `how` and `why`.

    Examples
    --------
    >>> import pymc as pm, conjugacy as cj
    >>> with pm.Model() as model:
    ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, 5, 4])
    >>> cj.explain(model)["rate"].why
    'Gamma(alpha=14, beta=4)'
    """
    inputs = bind(inner_model(model, data), data)
    chosen = [integrate] if isinstance(integrate, str) else integrate
    decision = decide(inputs.data, inputs.statistics, chosen)
    route, problem = decision.routes[0], decision.problem
    account = route.explain()
    headline, notes = account.headline, dict(account.notes)
    if route.method in BY_PYMC:
        headline = f"{headline} Sampled by pm.sample, because {decision.reason}.".strip()
    elif problem is not None and isinstance(route, ClosedFormRoute):
        try:
            exact = Posterior(problem.structure, problem.plan, inputs)
            notes |= {name: ("closed form", _brief(exact[name])) for name in exact}
            if exact.unnamed:
                headline = "Drawn exactly, though not every marginal has a name."
        except NotConjugateError as error:
            headline = f"Drawn exactly, though not every marginal has a name: {error}"
    rows = tuple(
        Row(
            name,
            problem.whole.factors[name].distribution if problem else "",
            *notes.get(name, (route.method, decision.reason)),
        )
        for name in inputs.data.graph.free
    )
    return Explanation(route.method, headline, rows, problem.plan if problem else None)


def _brief(law: Law) -> str:
    return repr(law) if len(repr(law)) <= 70 else f"{type(law).__name__} {law.shape}"
