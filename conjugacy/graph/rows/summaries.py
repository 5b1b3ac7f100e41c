"""Keep summaries of the fitted rows, such as a mean that centres a covariate, for new rows.

The coefficients were fitted with that mean, so a new row must be centred on it as well. Centred on
the mean of the new rows, its prediction would depend on which others were asked for with it.
"""

from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.special import LogSumExp

from conjugacy.errors import NotConjugateError
from conjugacy.graph.binding import Binding
from conjugacy.graph.links import operation_name
from conjugacy.graph.model import unwrap
from conjugacy.graph.rows.proof import ByRow, Lengths, RowProof, State, parameters, row_columns


class _Summaries(RowProof):
    """Counts each summary of the rows as a constant, and notes any other use of several rows."""

    def __init__(self, new: Binding, columns: dict[str, int | None]) -> None:
        super().__init__(new.graph, columns)
        self.summaries: list[Variable] = []
        self.across: list[Variable] = []
        self._counts: set[Variable] = set()  # whole numbers computed from the number of rows

    def _derive(self, variable: Variable) -> State:
        state = super()._derive(variable)
        if not isinstance(state, str) or variable in self.graph.observed_names:
            return state
        node = variable.owner
        states = {v: self._states[v] for v in node.inputs if self._states[v] is not None}
        counts = [v for v, s in states.items() if isinstance(s, Lengths) or v in self._counts]
        if not states:
            return state
        if len(counts) == len(states) and isinstance(node.op, Elemwise | CAReduce | DimShuffle):
            if variable.type.dtype.startswith("float"):
                self.summaries.append(variable)
                return None
            self._counts.add(variable)
        elif all(isinstance(s, ByRow) for s in states.values()):
            if isinstance(node.op, CAReduce | LogSumExp) and not self.graph.unknowns(variable):
                self.summaries.append(variable)
                return None
            if "reads across" in state:
                self.across.append(variable)
        elif counts and isinstance(node.op, Elemwise):  # as in x / x.shape[0]
            self.summaries += counts
            self._states.update(dict.fromkeys(counts))
            return self._derive(variable)
        elif counts:
            self.across.append(variable)
        return state


def with_fitted_summaries(old: Binding, new: Binding, name: str) -> Binding:
    """`new`, with the summaries that a likelihood takes of the replaced columns kept from `old`."""
    graph = old.graph
    changed = [key for key, array in new.replaced.items() if array is not old.replaced.get(key)]
    rows = {k: a for k, a in row_columns(graph, name).items() if k in changed and a is not None}
    tables = {key: 0 for key in changed if key not in rows and new.replaced[key].ndim}
    summaries = []
    for columns in (rows, tables):
        proof = _Summaries(new, dict(columns))
        for parameter, _ in parameters(unwrap(graph.observed[name])):
            proof.state(parameter)
        if proof.across and columns is rows:
            [first, *_] = proof.across
            raise NotConjugateError(
                f"{name!r} has no predictive for new rows: {operation_name(first.owner)} reads "
                f"across the rows of {', '.join(map(repr, proof.columns_in(first) or rows))}, so a "
                "new row would depend on the others. Compute it beforehand, as a column."
            )
        summaries += proof.summaries
    kept = new.derive()
    kept.roots.update({v: old.evaluate(v, old.probe) for v in summaries})
    kept.forget()
    return kept
