"""Read a latent structure again, so that its Gaussian processes keep their matrices whole."""

from collections.abc import Collection
from dataclasses import replace

from conjugacy.graph.binding import Binding
from conjugacy.graph.latent.rows import read_rows
from conjugacy.graph.latent.structure import LatentStructure
from conjugacy.graph.processes import Process, ProcessLinks, find_processes, read_again
from conjugacy.model.factors import Factor

MIN_SIZE = 24  # a shorter process is quicker in the sparse surrogate


def with_latent_processes(
    structure: LatentStructure, data: Binding, summarised: Collection[str]
) -> tuple[LatentStructure, dict[str, Process]]:
    """The structure in which each process's variable stands for L v, and those processes."""
    plan, latent = structure.plan, set(structure.plan.gaussian)
    if summarised or not any(data.shape(name)[-1:] >= (MIN_SIZE,) for name in latent):
        return structure, {}
    factors = {n: f for n, f in structure.rest.factors.items() if n not in plan.forward}
    factors |= {
        name: Factor(name, "rows", True, data.graph.parents(name)) for name in structure.rows
    }
    found = find_processes(factors, latent, plan.remainder, data)
    processes = {name: p for name, p in found.items() if name in latent and p.size >= MIN_SIZE}
    if not processes:
        return structure, {}
    links = ProcessLinks(data, frozenset(), processes, deviations=True)
    rest = replace(structure.rest, factors=read_again(structure.rest.factors, processes, links))
    rows = {name: read_rows(links, data, name, frozenset(latent)) for name in structure.rows}
    return replace(structure, rest=rest, rows=rows), processes
