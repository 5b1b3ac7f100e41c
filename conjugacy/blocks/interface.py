"""What every block is: variables that are integrated out together, given the remainder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np

from conjugacy.algebra.expressions import Points
from conjugacy.algebra.statistics import Floors, Linear
from conjugacy.blocks.atoms import AtomTable, Quadratics
from conjugacy.graph.binding import Binding
from conjugacy.graph.factorize import Factorization
from conjugacy.model.plan import Plan, PlannedBlock

EPSILON = np.finfo(float).eps


@dataclass
class Terms:
    """The part of the log density that no block has integrated yet.

    Each block removes the terms that hold its variables, and may leave new ones for the blocks
    after it. `quadratics` are the sums of squares that hold a variable of the Gaussian block.
    """

    structure: Factorization
    plan: Plan
    data: Binding
    table: AtomTable
    linear: Linear
    quadratics: list[Quadratics]
    floors: Floors


class Block(Protocol):
    """To add a block, write such a class and list it in `collapsed.BLOCKS`.

    `points` hold the remainder's plain values at `count` points, which are every array's last axis.
    """

    @classmethod
    def take(cls, planned: PlannedBlock, terms: Terms) -> Self | None:
        """Claim the planned variables' terms, or return None to leave them to another class."""

    @property
    def work(self) -> int:
        """Roughly how many values `log_integral` computes for each point."""

    def set_pilot(self, points: Points) -> None:
        """Centre the arithmetic on one point, and raise ImproperError if the integral diverges."""

    def log_integral(self, points: Points, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The log of the integral over the block, and its rounding error. Both are (count,)."""

    def draw(self, points: Points, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw the block's variables at each point."""


@runtime_checkable
class Continuable(Protocol):
    """A block that loses its digits at extreme points of the remainder, and can still be drawn."""

    def draw_beyond(
        self, points: Points, nearest: Points, count: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Draw at `points`, given the `nearest` points at which the block can be computed."""


class GaussianLike(Block, Protocol):
    """A block whose draws are a known affine function of independent standard normals."""

    def standardise(
        self, points: Points, count: int, values: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """Undo `draw`: right values give independent standard normals, (coordinates, count)."""
