"""The leaves as the methods compute on them: statistics that add, and points for seeding."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tallytree.birch.features import MEAN, SCALED_MEAN, SCALED_SQUARES, SEEN, SQUARES
from tallytree.cluster.scorer import Scorer
from tallytree.encoding.columns import CATEGORICAL, NUMERIC
from tallytree.leaves.stats import GroupStats, Leaves
from tallytree.runtime.arrays import Floats, Ints, Mask, Singles, ratio
from tallytree.runtime.jit import kernel
from tallytree.runtime.threads import ThreadPool


class Sufficient(NamedTuple):
    """Views of the parts of an array of statistics, whose rows are groups of table rows."""

    weight: Floats
    counts: Floats
    seen: Floats
    sums: Floats
    squares: Floats


@dataclass(frozen=True)
class Options:
    """What every method is told, beside its own options."""

    thread_pool: ThreadPool
    seed: int = 0
    starts: int = 8
    min_size: float = 0.0
    """In the units of `Problem.weight`."""


@dataclass(frozen=True)
class Fit:
    """A method's result. Segments count from 0, and -1 is no segment."""

    scorer: Scorer
    owner: Ints
    """The segment of each of the scorer's components."""

    group: Ints
    """The segment of each leaf."""

    details: dict[str, Any] = field(default_factory=dict)
    """What the method wants kept with the model: plain data, and arrays of doubles or integers."""


class Problem:
    """Takes leaves that have only the columns to cluster on."""

    def __init__(self, leaves: Leaves, ignore_nulls: bool = False) -> None:
        layout = leaves.layout
        self.leaves, self.offsets = leaves, layout.offsets
        self.n_slots, self.n_numeric = int(self.offsets[-1]), len(layout.numeric)
        self.categorical_weight = layout.plan.weights(CATEGORICAL)
        self.numeric_weight = layout.plan.weights(NUMERIC)
        self.column = np.repeat(np.arange(len(layout.categorical)), np.diff(self.offsets))
        """The column of each slot."""
        self.slot_weight = self.categorical_weight[self.column]
        nulls = [np.append(False, values.is_null().to_numpy(False)) for values in layout.values]
        self.ignored: Mask = np.concatenate([np.empty(0, bool), *nulls]) & ignore_nulls
        self.unit = max(1.0, leaves.n_rows / leaves.total.weight[0])
        """Row weights that average below 1 are scaled up, or smoothing would swamp them."""
        self.total = self.split(self.sufficient_of(leaves.total))

    def of_leaves(self, kept: Mask) -> "Problem":
        whole = self.leaves.stats
        stats = GroupStats(whole.weight[kept], whole.counts[kept], whole.moments[kept])
        rows = round(self.leaves.n_rows * stats.weight.sum() / whole.weight.sum())
        return Problem(Leaves(self.leaves.layout, stats, rows), bool(self.ignored.any()))

    @cached_property
    def sufficient(self) -> Floats:
        return self.sufficient_of(self.leaves.stats)

    @cached_property
    def matrix(self) -> Any:
        """`sufficient` for multiplying. Columns with many values leave it mostly zeros."""
        dense = np.count_nonzero(self.sufficient) > 0.15 * self.sufficient.size
        return self.sufficient if dense else sparse.csr_array(self.sufficient)

    @cached_property
    def weight(self) -> Floats:
        return self.sufficient[:, 0].copy()

    def sufficient_of(self, stats: GroupStats) -> Floats:
        seen, mean = stats.moments[..., SEEN], stats.moments[..., SCALED_MEAN]
        squares = stats.moments[..., SCALED_SQUARES] + seen * mean**2
        parts = stats.weight[:, None], stats.counts * ~self.ignored, seen, seen * mean, squares
        return np.ascontiguousarray(np.hstack(parts) * self.unit)

    def split(self, lines: Floats) -> Sufficient:
        first, step = 1 + self.n_slots, self.n_numeric
        numeric = (lines[:, first + i * step : first + (i + 1) * step] for i in range(3))
        return Sufficient(lines[:, 0], lines[:, 1:first], *numeric)

    def sums(self, group: Ints, count: int) -> Floats:
        """The statistics of groups of leaves."""
        sums = np.zeros((count, self.sufficient.shape[1]))
        _add_rows(self.sufficient, group, sums)
        return sums

    def by_column(self, values: Floats, reduction: np.ufunc = np.add) -> Floats:
        """Reduce an array of shape (groups, slots) within each categorical column."""
        return np.asarray(reduction.reduceat(values, self.offsets[:-1], axis=1))

    def means(self, lines: Sufficient) -> Floats:
        """Each group's means; the table's where a group has no value."""
        overall = ratio(self.total.sums, self.total.seen)
        return np.where(lines.seen > 0, ratio(lines.sums, lines.seen), overall)

    @cached_property
    def variance(self) -> Floats:
        """Of each numeric column over all rows, in scaled units; 1 for a constant."""
        cells = self.leaves.total.moments[0]
        variance = ratio(cells[:, SCALED_SQUARES], cells[:, SEEN])
        return np.where(variance > 0, variance, 1.0)

    @cached_property
    def points(self) -> Singles:
        """Of shape (dimensions, leaves). Two rows' squared distance is the tree's distance."""
        lines = self.split(self.sufficient)
        known = self.by_column(lines.counts)[:, self.column]
        overall = ratio(self.total.counts, self.by_column(self.total.counts)[:, self.column])
        shares = np.where(known > 0, ratio(lines.counts, known), overall)
        parts = (
            shares * np.sqrt(self.slot_weight / 2),
            self.means(lines) * np.sqrt(self.numeric_weight / 2),
        )
        points = np.hstack(parts)
        return np.ascontiguousarray(ratio(points, np.abs(points).max()).T, np.float32)

    @cached_property
    def distinct(self) -> int:
        """How many leaves differ in what they hold."""
        lines, moments = self.split(self.sufficient), self.leaves.stats.moments
        spread = ratio(moments[..., SQUARES], moments[..., SEEN])
        means = np.where(lines.seen > 0, moments[..., MEAN], np.inf)
        marks = np.hstack([lines.counts / lines.weight[:, None], means, spread]) + 0.0
        rows = np.ascontiguousarray(marks).view(f"V{marks.shape[1] * 8}")
        return len(np.unique(rows))


@kernel
def _add_rows(lines: Floats, group: Ints, sums: Floats) -> None:
    for leaf in range(len(group)):
        total, part = sums[group[leaf]], lines[leaf]
        for index in range(len(part)):
            total[index] += part[index]
