"""`explain`: a row a variable, saying how it is solved and why."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from conjugacy.errors import NotConjugateError
from conjugacy.inference.display import html_table, text_table
from conjugacy.inference.exact import Posterior
from conjugacy.inference.inputs import Inputs, bind
from conjugacy.inference.remedies import remedy_for
from conjugacy.model.plan import MIXED_STATISTICS, Plan
from conjugacy.routes.choice import Method, Strategy, choose_strategy, dimension_of, listed


class Row(NamedTuple):
    variable: str
    prior: str
    how: str
    why: str


@dataclass(frozen=True)
class Explanation(Mapping[str, Row]):
    """Maps each free variable's name to its row. `method` is what `sample` will try first."""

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


def _headline(strategy: Strategy, inputs: Inputs) -> str:
    plan = strategy.plan
    if plan is None or strategy.method == Method.PYMC:
        return f"Sampled by pm.sample, because {strategy.reason.rstrip('.')}."
    if strategy.notes:
        return f"Sampled as a {strategy.method.value}. {strategy.reason}".strip()
    parts = ["Closed form"] if strategy.method == Method.CLOSED_FORM else []
    for title, names in (
        ("Gaussian block", plan.gaussian),
        ("Conjugate", [*plan.scales, *plan.conjugate]),
        ("Enumerated", strategy.enumerated),
        ("Remaining, to be sampled", plan.remainder),
    ):
        if names and names is strategy.enumerated:
            parts.append(f"{title}: {listed(names)}")
        elif names:
            size = dimension_of(inputs.data, names)
            parts.append(f"{title}: {listed(names)} ({size:,} dimension{'s' * (size != 1)})")
    if strategy.method == Method.REDUCED:
        parts.append(f"PyMC's samplers run, because {strategy.reason}")
    return ". ".join(parts) + "."


def _solution(name: str, strategy: Strategy, exact: Posterior | None) -> tuple[str, str]:
    plan, structure = strategy.plan, strategy.structure
    if name in strategy.notes:
        return strategy.notes[name]
    if plan is None or structure is None:
        return "pm.sample", strategy.reason
    if name in strategy.enumerated:
        low, high = strategy.enumerated[name]
        return "enumerated", f"it is discrete, from {low.min()} to {high.max()}"
    if exact is not None:
        law = exact[name]
        return "closed form", repr(law) if len(
            repr(law)
        ) <= 70 else f"{type(law).__name__} {law.shape}"
    if name in plan.forward:
        return "drawn last", "no data lie below it, so it follows its prior given its parents"
    sampler = "sampled" if strategy.method == Method.COLLAPSED else "pm.sample"
    family = plan.conditionals.get(name)
    if name in plan.remainder:
        why = plan.obstacles[name]
        if family is not None:
            return sampler, f"{family} given the rest; {why}"
        if why.endswith(MIXED_STATISTICS):
            prior = structure.factors[name].distribution
            why = f"a {prior} prior is not conjugate here ({why.removesuffix(MIXED_STATISTICS)})"
        remedy = remedy_for(name, structure)
        return sampler, f"{why}; {remedy}" if remedy else why
    conditions = [*plan.remainder, *strategy.enumerated]
    given = f" given {listed(conditions, 4)}" if conditions else ""
    if name in plan.gaussian:
        return (
            "integrated out" if strategy.method != Method.PYMC else sampler,
            f"jointly Normal{given}",
        )
    return "integrated out" if strategy.method != Method.PYMC else sampler, f"{family}{given}"


def explain(
    model: Any = None, *, data: Any = None, integrate: Collection[str] | None = None
) -> Explanation:
    """How `sample` solves the model, given the same `data` and `integrate`."""
    inputs = bind(model, data)
    strategy = choose_strategy(
        inputs.data, [integrate] if isinstance(integrate, str) else integrate
    )
    structure, exact, headline = strategy.structure, None, _headline(strategy, inputs)
    if strategy.method == Method.CLOSED_FORM and structure and strategy.plan:
        try:
            exact = Posterior(structure, strategy.plan, inputs)
        except NotConjugateError as error:
            if strategy.plan.scales and not strategy.plan.forward:
                return explain(model, data=data, integrate=strategy.plan.integrated)
            headline = f"Drawn exactly, though not every marginal has a name: {error}"
    rows = tuple(
        Row(
            name,
            structure.factors[name].distribution if structure else "",
            *_solution(name, strategy, exact),
        )
        for name in inputs.data.graph.free
    )
    return Explanation(strategy.method.value, headline, rows, strategy.plan)
