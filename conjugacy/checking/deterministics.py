"""Recompute the Deterministics among the draws from the free variables of the same draw."""

from typing import Any

import numpy as np

from conjugacy.checking.draws import Draws, rows, stored_values
from conjugacy.checking.scores import Findings
from conjugacy.graph.binding import Binding
from conjugacy.graph.model import RAGGED, RANDOM
from conjugacy.graph.reference import Reference
from conjugacy.routes.trees import Labels

MAX_VALUES = 20_000_000  # of one Deterministic; past this, evenly spaced draws are compared
TOLERANCE = 1e-3  # in standard deviations of the element
SINGLE = 1e-5  # the relative error that single precision may leave


def _wrong(stored: np.ndarray, computed: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return ~np.isclose(stored, computed, SINGLE, TOLERANCE * spread + 1e-12, equal_nan=True)


def compare_deterministics(idata: Any, data: Binding, draws: Draws, findings: Findings) -> None:
    """Fail each Deterministic whose stored values are not what the model's formula gives."""
    graph = data.graph
    for name, array in stored_values(idata, data, graph.deterministics):
        needs = graph.unknowns(graph.deterministics[name])
        if needs & {RANDOM, RAGGED} or not needs <= draws.values.keys() or not array.size:
            continue
        index = np.arange(0, draws.count, -(-array.size // MAX_VALUES))
        reference = Reference.of_plain_values(data, [graph.model.named_vars[name]])
        [computed] = reference(values := draws.at(index))
        if computed.shape[:-1] != array.shape[:-2]:
            findings.notes.append(f"The Deterministic {name} has another shape in the model.")
            continue
        stored = rows(array.reshape(*array.shape[:-2], draws.count))[:, index].astype(float)
        computed = rows(computed).astype(float)
        spread = np.where(np.isfinite(computed), computed, 0).std(1, keepdims=True)
        wrong = _wrong(stored, computed, spread)
        findings.recomputed.append(name)
        if not wrong.any():
            continue
        point, element = np.argwhere(wrong.T)[0]
        [own] = reference.by_pytensor({k: v[..., [point]] for k, v in values.items()})
        if _wrong(stored[:, [point]], rows(own).astype(float), spread).any():
            label = Labels.of(data, with_rows=False).elements(name, array.shape[:-2])[element]
            findings.impossible[name] = (
                f"{wrong.any(0).sum():,} draws do not follow from the free variables; the first "
                f"has {label} = {stored[element, point]:.6g} at {draws.place(index[point])}, "
                f"where the model gives {computed[element, point]:.6g}"
            )
