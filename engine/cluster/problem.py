"""The leaves as the methods compute on them: statistics that add, and points for seeding."""

import copy
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tallytree.birch.features import MEAN, SCALED_MEAN, SCALED_SQUARES, SEEN, SQUARES
from tallytree.cluster.orders import Orders
from tallytree.cluster.products import Lines, hard_sums
from tallytree.cluster.scorer import Scorer
from tallytree.encoding.columns import CATEGORICAL, NUMERIC, TAG, as_plain
from tallytree.leaves.stats import GroupStats, Layout, Leaves
from tallytree.runtime.arrays import Floats, Ints, Mask, ratio
from tallytree.runtime.threads import ThreadPool

_FEW_VALUES = 64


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

    max_size: float = np.inf

    start: Scorer | None = None
    """A mixture to go on from, in place of a search."""

    draft: bool = False
    """Where the table has no natural k, do not spend time on choosing one."""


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
    """Takes leaves that have only the columns to cluster on.

    With `discount`, columns that tell the same thing count once, and pooled values are ignored:
    which ones a summary pools depends on the order of its rows. And the tags of a set are the
    values of one column, of which a row holds any number, so that those it lacks say nothing.
    """

    def __init__(
        self,
        leaves: Leaves,
        ignore_nulls: bool = False,
        discount: bool = False,
    ) -> None:
        layout = leaves.layout
        sets = _sets_of_tags(layout) if discount else np.arange(len(layout.categorical))
        heads, sizes = np.unique(sets, return_counts=True)
        self.leaves, self.offsets = leaves, np.append(layout.offsets[heads], layout.offsets[-1])
        self.n_slots, self.n_numeric = int(self.offsets[-1]), len(layout.numeric)
        self.width = 1 + self.n_slots + 3 * self.n_numeric
        self.column = np.repeat(np.arange(len(heads)), np.diff(self.offsets))
        """The column of each slot."""
        self.tagged: Mask = (sizes > 1)[self.column]
        self.categorical_weight = layout.plan.weights(CATEGORICAL, discount)[heads]
        self.numeric_weight = layout.plan.weights(NUMERIC, discount)
        self.slot_weight = self.categorical_weight[self.column]

        nulls = [np.append(False, values.is_null().to_numpy(False)) for values in layout.values]
        self.ignored: Mask = np.concatenate([np.empty(0, bool), *nulls]) & ignore_nulls
        self.ignored[layout.offsets[:-1]] = leaves.pooled & (discount and not leaves.sampled)
        for j in np.flatnonzero(self.tagged[layout.offsets[:-1]]).tolist():
            self.ignored[layout.slots(j)] = [
                not held for held in (0, *layout.values[j].to_pylist())
            ]
        self.orders = Orders.of(layout, self.ignored) if discount else None
        self.shared_slot, self.shared_weight = self._shared_values(heads, discount)
        """By column, the slot of a value that it holds together with other columns, or -1; and
        the weight of whether a row holds that value."""

        self.unit = leaves.evidence / leaves.total.weight[0]
        """Turns row weights into rows' worth of evidence."""
        self.total = self.split(self.sufficient_of(leaves.total).toarray())

    def _shared_values(self, heads: Ints, discount: bool) -> tuple[Ints, Floats]:
        layout = self.leaves.layout
        slots, weights = np.full(len(heads), -1), self.categorical_weight.copy()
        shared = layout.plan.shared_values() if discount else {}
        for j, head in enumerate(heads):
            if (name := layout.categorical[head].name) in shared:
                value, weight = shared[name]
                known = as_plain(layout.values[head])
                slot = self.offsets[j] + 1 + known.index(value) if value in known else -1
                if slot >= 0 and not self.ignored[slot]:
                    slots[j], weights[j] = slot, min(weight, weights[j])
        return slots, weights

    def of_stats(self, stats: GroupStats) -> "Problem":
        """Other groups of the table's rows. The priors still come from all its leaves."""
        part = copy.copy(self)
        part.variance = self.variance
        for name in ("sufficient", "lines", "weight", "points", "distinct"):
            part.__dict__.pop(name, None)
        part.leaves = replace(self.leaves, stats=stats)
        return part

    def of_leaves(self, kept: Mask | Ints, share: Floats | None = None) -> "Problem":
        """Some of the leaves, or a share of the rows of each."""
        stats = self.leaves.stats.take(kept)
        if share is not None:
            return self.of_stats(stats.thinned(share))
        part = self.of_stats(stats)
        part.sufficient = self.sufficient[kept]
        return part

    @cached_property
    def sufficient(self) -> sparse.csr_array:
        """Of shape (leaves, width); `split` names the parts of a line."""
        return self.sufficient_of(self.leaves.stats)

    @cached_property
    def lines(self) -> Lines:
        return Lines.of(self.sufficient)

    @cached_property
    def weight(self) -> Floats:
        return np.asarray(self.leaves.stats.weight * self.unit)

    def sufficient_of(self, stats: GroupStats) -> sparse.csr_array:
        seen, mean = stats.moments[..., SEEN], stats.moments[..., SCALED_MEAN]
        squares = stats.moments[..., SCALED_SQUARES] + seen * mean**2
        numeric = np.hstack([seen, seen * mean, squares])
        lines = side_by_side(stats.weight[:, None], stats.counts, numeric)
        # In place: the lines of a sample of rows take tens of megabytes.
        lines.data *= self.unit
        if self.ignored.any():
            lines.data[np.pad(self.ignored, (1, numeric.shape[1]))[lines.indices]] = 0
        lines.eliminate_zeros()
        lines.sort_indices()
        return lines

    def split(self, lines: Floats) -> Sufficient:
        first, step = 1 + self.n_slots, self.n_numeric
        numeric = (lines[:, first + i * step : first + (i + 1) * step] for i in range(3))
        return Sufficient(lines[:, 0], lines[:, 1:first], *numeric)

    def sums(self, group: Ints, count: int) -> Floats:
        """The statistics of groups of leaves."""
        return hard_sums(self.lines, group, count, self.width)

    def by_column(self, values: Floats, reduction: np.ufunc = np.add) -> Floats:
        """Reduce an array of shape (groups, slots) within each categorical column."""
        return np.asarray(reduction.reduceat(values, self.offsets[:-1], axis=1))

    def column_runs(self, counts: sparse.csr_array) -> tuple[Ints, Ints]:
        """For each run of stored counts of one leaf and column: the leaf, and where it starts."""
        leaf = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        starts = np.flatnonzero(
            np.diff(leaf * len(self.offsets) + self.column[counts.indices], prepend=-1)
        )
        return leaf[starts], starts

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
    def jitter(self) -> Floats:
        """The variance of a noise that is thought to be added to each numeric column.

        A Gaussian on a value that many rows share would have no width, and win over all structure.
        With a variance of the chance that two rows tie, it gains no more than a category would.
        """
        scale = self.leaves.layout.scale
        return np.maximum(scale.ties, 1e-6) * np.where(np.isinf(scale.knee), self.variance, 1.0)

    @cached_property
    def points(self) -> sparse.csr_array:
        """Of shape (leaves, dimensions). Two rows' squared distance is the tree's distance."""
        stats, moments = self.leaves.stats, self.leaves.stats.moments
        shares = sparse.diags_array(1 / stats.weight) @ stats.counts
        # A row that lacks a value is spread over the others, or such rows would group.
        few = np.diff(self.offsets)[self.column] <= _FEW_VALUES
        common = np.flatnonzero(self.ignored & few & ~self.tagged)
        if len(common := np.setdiff1d(common, self.offsets)):
            overall = ratio(self.total.counts, self.by_column(self.total.counts)[:, self.column])
            spread = sparse.csr_array(overall * (self.column[common, None] == self.column))
            shares = shares + shares[:, common] @ spread
        if self.tagged.any():  # By the cosine, so that rows are not alike for having few tags.
            tags = scaled_columns(shares, self.tagged & ~self.ignored)
            unit = sparse.diags_array(ratio(1, np.sqrt(tags.sum(axis=1))))
            shares = scaled_columns(shares, ~self.tagged) + unit @ tags
        means = np.where(moments[..., SEEN] > 0, moments[..., SCALED_MEAN], self.means(self.total))
        return side_by_side(
            scaled_columns(shares, np.sqrt(self.slot_weight / 2) * ~self.ignored),
            means * np.sqrt(self.numeric_weight / 2),
            *(
                [self.orders.positions(shares, self.total.counts[0], self.slot_weight)]
                if self.orders
                else []
            ),
        )

    @cached_property
    def distinct(self) -> int:
        """How many leaves differ in what they hold."""
        stats, moments = self.leaves.stats, self.leaves.stats.moments
        counts = scaled_columns(stats.counts, ~self.ignored)
        counts.data /= np.repeat(stats.weight, np.diff(counts.indptr))
        signature = counts @ np.random.default_rng(0).random(self.n_slots)
        spread = ratio(moments[..., SQUARES], moments[..., SEEN])
        means = np.where(moments[..., SEEN] > 0, moments[..., MEAN], np.inf)
        return len(np.unique(np.column_stack([signature, means, spread]) + 0.0, axis=0))


def _sets_of_tags(layout: Layout) -> Ints:
    """For each categorical column, the first of its set. One or two tags are plain flags."""
    names = [(c.origin, True) if c.part == TAG else (c.name, False) for c in layout.categorical]
    sizes, first = Counter(names), {name: j for j, name in reversed([*enumerate(names)])}
    return np.array([first[name] if sizes[name] > 2 else j for j, name in enumerate(names)], int)


def scaled_columns(matrix: sparse.csr_array, factors: Floats | Mask) -> sparse.csr_array:
    """A copy with each column multiplied by its factor."""
    scaled = matrix.sorted_indices()
    scaled.data *= factors[scaled.indices]
    scaled.eliminate_zeros()
    return scaled


def _as_sparse(part: sparse.csr_array | Floats) -> sparse.csr_array:
    """SciPy's own conversion of a dense array takes five times its memory."""
    if not isinstance(part, np.ndarray):
        return part.tocsr()
    held = part != 0
    columns = np.broadcast_to(np.arange(part.shape[1], dtype=np.int32), part.shape)[held]
    starts = np.append(0, held.sum(axis=1).cumsum()).astype(np.int32)
    return sparse.csr_array((part[held], columns, starts), part.shape)


def side_by_side(*parts: sparse.csr_array | Floats) -> sparse.csr_array:
    return sparse.hstack([_as_sparse(part) for part in parts], format="csr")
