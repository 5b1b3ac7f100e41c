"""Rows that share one formula: their log density, its gradient, and their Gaussian sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from conjugacy.latent import kernels
from conjugacy.latent.design import Design
from conjugacy.numerics.formulas import algebra
from conjugacy.numerics.formulas.compiler import Program, compile_rows
from conjugacy.numerics.formulas.nodes import Formula, Source, column, evaluate, ordered
from conjugacy.numerics.grouping import distinct_rows

SAMPLED_ROWS = 1024  # that are tested for repeats, before all are
_NOTHING = np.empty((0, 0))


def unknowns_of(formula: Formula) -> list[Formula]:
    """The latent predictors, then the others."""
    found = [each for each in ordered([formula]) if each.operation == "unknown"]
    return sorted(found, key=lambda each: each.source != Source.LATENT)


@dataclass(frozen=True)
class Rows:
    """`formula` is the log density of a row, and `designs` give its `predictors`.

    `standard` marks a prior of unit scale, whose curvature has a known size.
    """

    formula: Formula
    predictors: Sequence[Formula]
    designs: Sequence[Design]
    count: int
    standard: bool = False

    def merged(self, features: int) -> "Rows":
        """With equal rows counted, if many are equal."""
        rng = np.random.default_rng(0)
        columns = [each for each in ordered([self.formula]) if each.operation == "column"]
        # Two rows whose predictors agree at two random points have the same design.
        points = rng.normal(size=(features, 2))

        def keys(designs: Sequence[Design], rows: np.ndarray | slice) -> np.ndarray:
            return np.column_stack(
                [*(d @ points for d in designs), *(c.detail[rows] for c in columns)]
            )

        if self.count > 4 * SAMPLED_ROWS:
            sample = rng.choice(self.count, SAMPLED_ROWS, replace=False)
            if len(distinct_rows(keys([d.take(sample) for d in self.designs], sample))[1]) == len(
                sample
            ):
                return self
        codes, member = distinct_rows(keys(self.designs, slice(None)))
        if len(member) > 0.75 * self.count:
            return self
        formula = algebra.rebuild(
            self.formula, lambda x: column(x.detail[member]) if x in columns else x
        )
        formula = algebra.multiply(column(np.bincount(codes)), formula)
        return replace(
            self, formula=formula, designs=[d.take(member) for d in self.designs], count=len(member)
        )

    @cached_property
    def latent(self) -> int:
        """The number of predictors that the block enters. They come first."""
        return sum(each.source == Source.LATENT for each in self.predictors)

    @cached_property
    def _uniform(self) -> dict[Formula, int]:
        """The predictors that are one feature in every row, as a dispersion is."""
        pairs = list(zip(self.predictors, self.designs, strict=True))[self.latent :]
        return {
            each: int(d.ids[0])
            for each, d in pairs
            if len(d.ids) == 1 and not d.sparse.nnz and (d.dense == 1).all()
        }

    @cached_property
    def _packed(self) -> tuple[np.ndarray, ...]:
        """The varying predictors' designs, end to end, as `kernels.sweep` takes them."""
        designs = [
            d for p, d in zip(self.predictors, self.designs, strict=True) if p not in self._uniform
        ]
        dense = [d.dense.ravel() for d in designs]
        blocks = [d.sparse for d in designs] or [sparse.csr_array((0, 0))]
        rest = blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")
        return (
            dense[0] if len(dense) == 1 else np.concatenate([[], *dense]),
            np.concatenate([[], *(d.ids for d in designs)]).astype(np.int64),
            np.cumsum([0, *(len(d.ids) for d in designs)]),
            rest.indptr.astype(np.uint64),
            rest.indices.astype(np.uint32),
            rest.data.astype(float),
            np.array(list(self._uniform.values()), np.int64),
        )

    @cached_property
    def _slopes(self) -> list[Formula]:
        return [algebra.derivative(self.formula, each) for each in self.predictors]

    @cached_property
    def _curvatures(self) -> dict[tuple[int, int], Formula]:
        pairs = combinations_with_replacement(range(len(self.predictors)), 2)
        return {(k, m): algebra.derivative(self._slopes[k], self.predictors[m]) for k, m in pairs}

    @cached_property
    def _kinked(self) -> bool:
        """Whether curvature hides in a corner, where a second derivative does not see it."""
        moving = [each for each in ordered([self.formula]) if each.source & Source.LATENT]
        tests = [each for each in moving if each.operation in ("less", "at_most")]
        walls = [
            x
            for x in moving
            if x.operation == "select" and any(a.number == -np.inf for a in x.arguments)
        ]
        operations = {each.operation for each in moving}
        # PyMC writes the Normal's smooth tails in pieces, each with an erfcx.
        return "abs" in operations or (len(tests) > 0 and not walls and "erfcx" not in operations)

    def _compile(self, summed: Formula, **outputs: Any) -> Program:
        varying = [each for each in self.predictors if each not in self._uniform]
        return compile_rows(varying, list(self._uniform), summed, **outputs)

    @cached_property
    def _programs(self) -> dict[tuple[object, bool], Program]:
        return {}

    def _run(
        self,
        program: Program,
        features: np.ndarray,
        slopes: np.ndarray | None,
        total: np.ndarray,
        averaged: np.ndarray,
    ) -> None:
        sloped = (0, _NOTHING) if slopes is None else (self.latent, slopes)
        code = program.address, program.columns, program.numbers
        kernels.sweep(*code, self.count, *self._packed, features, *sloped, total, averaged)

    def add_to(
        self, features: np.ndarray, total: np.ndarray | None, slopes: np.ndarray | None
    ) -> None:
        """Add the log density to `total` (LANES,), and its gradient to the features' `slopes`."""
        wanted = total is not None, slopes is not None and self.latent > 0
        if any(wanted):
            if wanted not in self._programs:
                stored = self._slopes[: self.latent] if wanted[1] else []
                self._programs[wanted] = self._compile(
                    self.formula if wanted[0] else algebra.ZERO, stored=stored
                )
            total = np.zeros(features.shape[1]) if total is None else total
            self._run(
                self._programs[wanted], features, slopes if wanted[1] else None, total, _NOTHING
            )

    @cached_property
    def _averaged(self) -> list[Formula]:
        averaged = [*self.predictors, *self._slopes, *self._curvatures.values()]
        for x, slope in zip(
            self.predictors[: self.latent * self._kinked], self._slopes, strict=False
        ):
            averaged += [
                algebra.multiply(x, x),
                algebra.multiply(x, slope),
                algebra.multiply(slope, slope),
            ]
        return averaged

    def moments(self, features: np.ndarray) -> np.ndarray:
        """Each row's predictors and derivatives, averaged over the lanes, for `sites`."""
        key = "moments", bool((features == features[:, :1]).all())
        if key not in self._programs:
            self._programs[key] = self._compile(algebra.ZERO, averaged=self._averaged, alike=key[1])
        averaged = np.empty((len(self._averaged), self.count))
        self._run(self._programs[key], features, None, np.zeros(features.shape[1]), averaged)
        return averaged

    @cached_property
    def is_concave(self) -> bool:
        """Whether the formula is concave in the latent predictors, at many scattered values."""
        rng, size = np.random.default_rng(0), self.latent
        rows = rng.integers(self.count, size=400)
        scattered = {
            x: rng.normal(size=400) * 10 ** rng.uniform(-1, 1.2, 400) for x in self.predictors
        }
        hessians = np.zeros((400, size, size))
        for k, m in combinations_with_replacement(range(size), 2):
            curvature = evaluate(
                self._curvatures[k, m], lambda x: scattered[x] if x in scattered else x.detail[rows]
            )
            hessians[:, k, m] = hessians[:, m, k] = np.nan_to_num(curvature, posinf=0, neginf=0)
        possible = np.isfinite(
            evaluate(self.formula, lambda x: scattered[x] if x in scattered else x.detail[rows])
        )
        values = np.linalg.eigvalsh(hessians[np.broadcast_to(possible, 400)])
        return not size or (values[:, -1] > 1e-6 * (1e-3 + np.abs(values).max(1))).mean() < 0.01

    def sites(self, moments: np.ndarray) -> np.ndarray:
        """The matrices [[W, -b], [-bᵀ, 0]] of the rows' sites, (predictors + 1, the same, rows).

        W is the mean of -l″ and b that of l′ + Wη, which leaves l less its site flat on average.
        """
        size, latent = len(self.predictors), self.latent
        if not np.isfinite(moments).all():
            moments = np.where(np.isfinite(moments), moments, 0)
        means, slopes, curvatures, products = np.split(
            moments, np.cumsum([size, size, len(self._curvatures)])
        )
        sites = np.zeros((size + 1, size + 1, self.count))
        for (k, m), curvature in zip(self._curvatures, curvatures, strict=True):
            sites[k, m] = sites[m, k] = -curvature
        for k, (square, product, information) in enumerate(products.reshape(-1, 3, self.count)):
            # Stein's identity sees a corner. At a single point, Fisher's information serves.
            variance = square - means[k] ** 2
            spread = variance > 1e-10 * square
            stein = (means[k] * slopes[k] - product) / np.where(spread, variance, 1)
            sites[k, k] = np.where(spread, stein, information)
        if not self.is_concave or self._kinked:
            sites[:latent, :latent] = _positive_part(sites[:latent, :latent])
        for k in range(latent * self.standard):
            sites[k, k] = np.maximum(sites[k, k], 0.5 / (1 + means[k] ** 2))
        sites[size, :size] = sites[:size, size] = -slopes - np.einsum(
            "kmr,mr->kr", sites[:size, :size], means
        )
        return sites

    @property
    def work(self) -> float:
        """Roughly the arithmetic operations of one point's pass."""
        entries = sum(d.dense.size + 3 * d.sparse.nnz for d in self.designs)
        return self.count * formula_work(self.formula) + 2 * entries


def formula_work(formula: Formula) -> float:
    """Roughly the arithmetic operations for one row, with its derivatives."""
    costs = {"sum": 2, "product": 4, "constant": 0, "unknown": 2, "column": 1, "call": 20_000}
    return sum(costs.get(x.operation, 40) for x in ordered([formula]) if x.source & Source.LATENT)


def _positive_part(curvatures: np.ndarray) -> np.ndarray:
    """Matrices (k, k, rows) with no negative eigenvalue, rescaled to keep their total curvature."""
    if len(curvatures) == 1:
        kept = curvatures.clip(0)
    else:
        values, vectors = np.linalg.eigh(curvatures.T)
        kept = ((vectors * values.clip(0)[:, None]) @ vectors.mT).T
    before, after = (np.einsum("kkr->k", each) for each in (curvatures, kept))
    scale = np.sqrt(np.clip(before / np.maximum(after, 1e-300), 0.3, 1))
    return kept * np.outer(scale, scale)[..., None]
