"""What a builder asks of a tree, under either rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from tallytree.cmtree.mismatch import Runs
from tallytree.runtime.arrays import Floats, Ints
from tallytree.runtime.threads import ThreadPool
from tallytree.tree.folding import gathered
from tallytree.tree.nodes import Shape
from tallytree.tree.points import Points
from tallytree.tree.tally import Totals

KEPT = 0.75
"""The share of a full tree's leaves that are left when it makes room."""


def kept_of(leaves: int) -> int:
    return max(1, int(KEPT * leaves))


class Metric(NamedTuple):
    """The columns' weights in the distance."""

    runs: Runs
    stretch: Floats


class Room(Protocol):
    """The memory that a tree may use."""

    @property
    def tree_bytes(self) -> int: ...

    def shape(self, slots: int) -> Shape:
        """The largest tree in which every entry can count so many values."""

    def shape_of(self, capacity: int) -> Shape: ...


@dataclass(kw_only=True)
class InsertionRule(ABC):
    """Decides which rows open a leaf, and which leaves a rebuild folds away."""

    room: Room
    metric: Metric
    threshold: float = 0.0
    rebuilds: int = 0

    @property
    @abstractmethod
    def n_leaves(self) -> int: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @property
    @abstractmethod
    def points(self) -> Points:
        """Of the leaves, and of unused entries after them."""

    def homes_of_at_least(self, least: float) -> Ints:
        return gathered(self.points, self.totals().weight, least, self.metric.runs)

    @abstractmethod
    def copy(self) -> Self: ...

    @abstractmethod
    def totals(self) -> Totals:
        """Of the leaves."""

    @abstractmethod
    def code_totals(self, j: int) -> Floats:
        """The leaves' total for each code of categorical column j."""

    @abstractmethod
    def recode(self, moves: Mapping[int, Ints], offsets: Ints, thread_pool: ThreadPool) -> None:
        """Count the old code c of column j under moves[j][c], among the slots of `offsets`."""

    @abstractmethod
    def rescale(self, convert: Callable[[Floats], None], thread_pool: ThreadPool) -> None:
        """`convert` changes moments of shape (columns, entries, FIELDS) in place."""

    @abstractmethod
    def adopt(self, leaves: Totals, thread_pool: ThreadPool) -> None:
        """Take in another tree's leaves, in these slots and on this scale."""

    @abstractmethod
    def check(self) -> None:
        """Kernels check no bounds, so a tree from a file must pass this first."""


def heaviest_first(leaves: Totals) -> Ints:
    return np.argsort(-leaves.weight, kind="stable")
