"""The dictionaries, scale and tree of a summary, which take in blocks and other summaries."""

import copy
from dataclasses import dataclass, field
from math import log

import numpy as np
import pyarrow as pa

from tallytree.builder.settings import Budget, Settings, fair_share
from tallytree.builder.watch import Chances, Watch
from tallytree.builder.weights import WeightTotals
from tallytree.cmtree.mismatch import runs_of
from tallytree.encoding.blocks import Block, distinct, pack
from tallytree.encoding.codes import OTHER_CODE, Coding, offsets_of, positions, translate
from tallytree.encoding.columns import CATEGORICAL, NUMERIC, TYPES, Plan
from tallytree.encoding.dictionary import Dictionary
from tallytree.encoding.scale import Scale, identity, rescale, scale_columns
from tallytree.encoding.sketch import Sketch
from tallytree.errors import TallytreeError, require
from tallytree.leaves.recurring import Recurring
from tallytree.runtime.arrays import Floats, Ints, blank, sums_by
from tallytree.runtime.priorities import priorities
from tallytree.runtime.threads import ThreadPool
from tallytree.tree.balanced import Balanced
from tallytree.tree.check import check_tree
from tallytree.tree.entries import Points, Rows
from tallytree.tree.nodes import Shape, Tree, new_tree
from tallytree.tree.paper import Paper
from tallytree.tree.rule import InsertionRule

RULES: dict[str, type[InsertionRule]] = {"balanced": Balanced, "paper": Paper}

MOST_WEIGHT = 2**53
"""Counts are exact below this."""

NUMERIC_WEIGHT = 0.5
"""Two random values of a standardized column then lie one mismatch apart."""

REFIT, DRIFT_REFIT = 3.0, 1.25
"""The scale is fitted anew whenever the rows have grown by a factor: the second if they drift."""


def empty_tree(plan: Plan, shape: Shape, offsets: Ints) -> Tree:
    stretch = np.sqrt(NUMERIC_WEIGHT * plan.tree_weights(NUMERIC))
    return new_tree(shape, offsets, stretch, runs_of(plan.tree_weights(CATEGORICAL)))


def new_watch(budget: Budget) -> Watch:
    none = Recurring.none(budget.n_categorical, budget.n_numeric)
    return Watch(budget.recurring_rows, budget.marks, none)


@dataclass
class SummaryBuilder:
    budget: Budget
    dictionaries: list[Dictionary]
    sketch: Sketch
    scale: Scale
    rule: InsertionRule
    watch: Watch
    plan: Plan
    position: int = 0
    """The rows taken in, those of weight 0 too."""

    weights: WeightTotals = field(default_factory=WeightTotals)
    codings: dict[int, Coding] = field(default_factory=dict)
    """Those of the columns that the last block used. The thread that packs blocks reads them."""

    @staticmethod
    def empty(settings: Settings, plan: Plan) -> "SummaryBuilder":
        budget = Budget.of(settings, plan)
        dictionaries = [Dictionary(pa.array([], TYPES[c.kind])) for c in plan.having(CATEGORICAL)]
        tree = empty_tree(
            plan, budget.shape(budget.n_categorical), np.arange(budget.n_categorical + 1)
        )
        sketch = Sketch.of(np.empty((budget.n_numeric, 0)), np.empty(0), np.empty(0))
        return SummaryBuilder(
            budget,
            dictionaries,
            sketch,
            identity(budget.n_numeric),
            RULES[settings.rule](tree),
            new_watch(budget),
            plan,
        )

    def copy(self) -> "SummaryBuilder":
        dictionaries = [copy.copy(dictionary) for dictionary in self.dictionaries]
        rule = copy.deepcopy(self.rule)
        return SummaryBuilder(
            self.budget,
            dictionaries,
            self.sketch,
            self.scale,
            rule,
            copy.deepcopy(self.watch),
            self.plan,
            self.position,
            self.weights,
        )

    def at_rest(self) -> "SummaryBuilder":
        """Let go of what only the next block would use."""
        self.codings.clear()
        return self

    def check(self) -> None:
        check_tree(self.tree, exact_inner=isinstance(self.rule, Paper))
        for j, dictionary in enumerate(self.dictionaries):
            pooled, pool = dictionary.pooled, self.code_totals(j)[OTHER_CODE]
            require((pooled >= 0).all() and pooled.sum() <= pool * (1 + 1e-9), "pooled rows add up")

    @property
    def tree(self) -> Tree:
        return self.rule.tree

    @property
    def weight(self) -> float:
        return float(self.tree.leaves.weight.sum())

    @property
    def nbytes(self) -> int:
        words = sum(int(dictionary.sizes.sum()) for dictionary in self.dictionaries)
        return self.tree.nbytes + words + self.sketch.nbytes + self.watch.nbytes

    def code_totals(self, j: int) -> Floats:
        """The leaves' total for each code of categorical column j."""
        offsets, table, _ = self.tree.leaves.counts
        totals: Floats = table[offsets[j] : offsets[j + 1], : self.tree.n_leaves].sum(axis=1)
        return totals

    def add(self, block: Block, thread_pool: ThreadPool) -> None:
        """Take in a block, and use it up."""
        stop = self.position + len(block)
        if block.weight.min() == 0:
            block = pack([block.chunk()[block.weight > 0]])
        if len(block):
            self._check_room(block.weight.sum())
            self.weights += WeightTotals.of(block.weight)
            self._encode(block)
            scaled, coords = (blank(block.numeric.shape, t) for t in (np.float64, np.float32))
            if numeric := self.budget.n_numeric:
                self._follow_numbers(block, stop)
                stretch = self.tree.leaves.features.stretch
                thread_pool.split(
                    scale_columns, numeric, self.scale, stretch, block.numeric, scaled, coords
                )
            rows = Rows(block.weight, Points(block.indices, coords), block.numeric, scaled)
            self.rule.add(rows, self.position, thread_pool)
            self._watch(block, stop, thread_pool)
        self.position = stop

    def absorb(self, other: "SummaryBuilder") -> None:
        """Take in the leaves of a builder of the same columns, and leave it as it is."""
        self._check_room(other.weight)
        coming = {}
        for j, (mine, theirs) in enumerate(zip(self.dictionaries, other.dictionaries, strict=True)):
            counted = theirs.totals(other.code_totals(j)) - theirs.pooled
            coming[j], pooled = mine.learn(theirs.values, counted, theirs.pooled)
            mine.pooled = mine.pooled + pooled
        self._recode(coming)
        moves = [
            np.append(OTHER_CODE, positions(theirs.coded, mine.coded) + 1)
            for mine, theirs in zip(self.dictionaries, other.dictionaries, strict=True)
        ]
        self.sketch = self.sketch.join(other.sketch.redrawn(self.position), self.budget.sketch_rows)
        self.refit()
        count = other.tree.n_leaves
        moments = other.tree.leaves.features.moments[:, :count].copy()
        rescale(moments, other.scale, self.scale)
        self.rule.threshold = max(self.rule.threshold, other.rule.threshold)
        self.rule.rebuilds += other.rule.rebuilds
        self.rule.adopt(
            other.tree.leaves, count, _slots(self.tree.leaves.counts.offsets, moves), moments
        )
        self.position += other.position
        self.weights += other.weights
        self.watch.join(self._chances(), other.watch.kept.recoded(moves), self.position)

    @property
    def fitted(self) -> bool:
        return np.array_equal(self.scale, self.sketch.scale(self.budget.settings.scale))

    def refit(self) -> None:
        """Bring the scale up to date with the sketch."""
        if self.budget.n_numeric:
            tree, scale = self.tree, self.sketch.scale(self.budget.settings.scale)
            rescale(tree.leaves.features.moments[:, : tree.n_leaves], self.scale, scale)
            rescale(tree.inner.features.moments[:, : tree.n_nodes], self.scale, scale)
            self.scale = scale
            self.rule.refresh()

    def _watch(self, block: Block, stop: int, thread_pool: ThreadPool) -> None:
        chances, count = self._chances(), len(block)
        judged = np.empty(count, np.uint64), np.empty(count, np.float32)
        thread_pool.split(chances.judge, count, block.indices, block.numeric, *judged)
        self.watch.add(
            chances,
            Recurring(block.weight, block.weight, block.indices, block.numeric),
            judged,
            stop,
        )

    def _chances(self) -> Chances:
        offsets, table, _ = self.tree.leaves.counts
        shares = table[:, : self.tree.n_leaves].sum(axis=1) / self.weight
        counted = np.repeat(self.plan.weights(CATEGORICAL) > 0, np.diff(offsets))
        parts = (dictionary.hashes(j) for j, dictionary in enumerate(self.dictionaries))
        hashes = np.concatenate([np.empty(0, np.uint64), *parts]) * counted
        active = np.flatnonzero(self.plan.weights(NUMERIC))
        return Chances.of(
            offsets, hashes, np.where(counted, shares, 1), self.sketch.values[active], active
        )

    def _check_room(self, weight: float) -> None:
        if self.weight + weight >= MOST_WEIGHT:
            raise TallytreeError(
                "The row weights add up to 2**53 or more, where counts stop being exact. "
                "Divide the weights by a constant."
            )

    def _follow_numbers(self, block: Block, stop: int) -> None:
        before = self.sketch
        seen = Sketch.of(
            block.numeric[:, : len(block)], block.weight, priorities(self.position, block.weight)
        )
        self.sketch = before.join(seen, self.budget.sketch_rows)

        def grown(factor: float) -> bool:
            return int(log(stop, factor)) > int(log(self.position + 0.5, factor))

        if (
            grown(REFIT)
            or ((self.sketch.high > self.sketch.low) & ~(before.high > before.low)).any()
            or (grown(DRIFT_REFIT) and before.differs_from(seen))
        ):
            self.refit()

    def _encode(self, block: Block) -> None:
        """Replace the block's indices by codes, after making room for its new values."""
        self._recode(self._learn(block))
        for j, (values, line) in enumerate(zip(block.values, block.indices, strict=True)):
            if values is not (coding := self._coding(j)).values:
                translate(line[: len(block)], coding.lookup(values)[0], line)

    def _learn(self, block: Block) -> dict[int, Floats]:
        """For each column in which some row has no code, the block's weight by value."""
        coming = {}
        for j, (dictionary, values) in enumerate(zip(self.dictionaries, block.values, strict=True)):
            if values is (coding := self._coding(j)).values:
                continue
            lookup, whole = coding.lookup(values)
            indices = block.indices[j, : len(block)]
            if not (whole or lookup[indices].all()):
                # One sum for each value, or rounding would depend on how the block was packed.
                values, indices = distinct(values, indices)
                [coming[j]] = dictionary.learn(values, sums_by(indices, block.weight))
        return coming

    def _coding(self, j: int) -> Coding:
        if j not in self.codings:
            coded = self.dictionaries[j].coded
            self.codings[j] = Coding(coded, pools=len(coded) < len(self.dictionaries[j].values))
        return self.codings[j]

    def _recode(self, coming: dict[int, Floats]) -> None:
        """Share out the codes, given the coming weights of the columns that lack some."""
        if not coming:
            return
        sizes = np.array([dictionary.sizes.sum() for dictionary in self.dictionaries])
        most_bytes = fair_share(sizes, self.budget.dictionary_bytes)
        most_codes = self.budget.most_codes(np.array([len(d.values) for d in self.dictionaries]))
        moves = []
        for j, dictionary in enumerate(self.dictionaries):
            move = np.arange(dictionary.n_slots)
            if j in coming or len(move) - 1 > most_codes or sizes[j] > most_bytes:
                weight = coming.get(j, np.zeros(len(dictionary.values)))
                move = dictionary.recode(self.code_totals(j), weight, most_codes, most_bytes)
                self.codings.pop(j, None)
            moves.append(move)
        offsets = offsets_of([dictionary.n_slots for dictionary in self.dictionaries])
        slots = _slots(offsets, moves)
        self.watch.kept = self.watch.kept.recoded(moves)
        if not np.array_equal(slots, np.arange(offsets[-1])):
            self.rule.reshape(self.budget.shape(int(offsets[-1])), offsets, slots)


def _slots(offsets: Ints, codes: list[Ints]) -> Ints:
    """The slots of some codes of each column, end to end."""
    parts = [offsets[j] + column for j, column in enumerate(codes)]
    return np.concatenate([np.empty(0, np.int64), *parts])
