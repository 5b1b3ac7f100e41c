"""Compiled Gibbs chains for a model of interacting two-valued variables."""

import numpy as np

from conjugacy.families.arrays import Array
from conjugacy.maximum_entropy.interactions import Interactions
from conjugacy.numerics.compiling import kernel
from conjugacy.numerics.resources import thread_map

PIECES = 8  # fixed, so that draws do not depend on the number of cores


@kernel(fastmath=True)
def _sweep_chains(
    states: Array,  # (chains, n + 1), ending in a 1; advanced in place
    firsts: Array,  # (n + 1,); where each variable's entries begin
    partners: Array,  # (entries, order - 1); the other variables of a term
    couplings: Array,  # (entries,)
    low: float,
    high: float,
    rng: np.random.Generator,
    thinning: int,
    draws: Array,  # (chains, draws, n); filled with whether each variable is high
) -> None:
    for chain in range(len(states)):
        x = states[chain]
        for draw in range(draws.shape[1]):
            for _ in range(thinning):
                for i in range(len(x) - 1):
                    field = 0.0
                    for entry in range(firsts[i], firsts[i + 1]):
                        product = couplings[entry]
                        for slot in range(partners.shape[1]):
                            product *= x[partners[entry, slot]]
                        field += product
                    odds_against = np.exp(min((low - high) * field, 700.0))
                    is_high = rng.random() * (1 + odds_against) < 1
                    x[i] = high if is_high else low
                    draws[chain, draw, i] = is_high


class GibbsChains:
    """Chains that keep their states from one λ to the next.

    They start all low, all high and at every density between, so that modes which they cannot
    pass between show up as disagreement among them.
    """

    def __init__(self, interactions: Interactions, n_chains: int, rng: np.random.Generator) -> None:
        n, members = interactions.n_variables, interactions.members
        self.values, self.streams = np.array(interactions.values), rng.spawn(PIECES)
        is_high = rng.random((n_chains, n)) < np.linspace(-0.1, 1.1, n_chains)[:, None]
        self.states = np.column_stack([self.values[is_high.astype(int)], np.ones(n_chains)])

        terms, slots = np.nonzero(members < n)
        order = np.argsort(members[terms, slots], kind="stable")
        self.terms, slots = terms[order], slots[order]
        self.firsts = members[self.terms, slots].searchsorted(np.arange(n + 1))
        others = (slots[:, None] + np.arange(1, members.shape[1])) % members.shape[1]
        self.partners = np.ascontiguousarray(members[self.terms[:, None], others], dtype=np.uint32)

    def run(self, natural: Array, draws: int, thinning: int = 1) -> Array:
        """The next draws (chains, draws, n), as indices into `values`, `thinning` sweeps apart."""
        n_chains, couplings = len(self.states), natural[self.terms]
        out = np.empty((n_chains, draws, len(self.firsts) - 1), dtype=np.uint8)
        low, high = self.values.tolist()

        def advance(piece: int) -> None:
            rows = slice(piece * n_chains // PIECES, (piece + 1) * n_chains // PIECES)
            model = (self.firsts, self.partners, couplings, low, high)
            _sweep_chains(self.states[rows], *model, self.streams[piece], thinning, out[rows])

        thread_map(advance, range(PIECES))
        return out
