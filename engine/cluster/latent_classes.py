"""The latent class model: within a segment, columns are independent, categorical or Gaussian."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import entr, xlogy

from tallytree.birch.features import SCALED_SQUARES, SEEN
from tallytree.cluster.family import Family
from tallytree.cluster.scorer import Scorer
from tallytree.runtime.arrays import Floats, ratio, sums_by

SMOOTHING = 0.05
"""Pseudo-counts: each segment holds this many further rows, spread like the whole table."""


@dataclass(frozen=True)
class LatentClasses(Family):
    smoothing: float = SMOOTHING
    by_probability: bool = True
    """False gives each leaf to one segment, and ignores the segments' sizes in choosing it."""

    uses_order: ClassVar[bool] = True

    @property
    def soft(self) -> bool:
        return self.by_probability

    def estimate(self, sums: Floats) -> Scorer:
        problem, parts, total = self.problem, self.problem.split(sums), self.problem.total
        counts = parts.counts + self.smoothing / total.weight[0] * total.counts
        if self.uses_order and problem.orders:
            problem.orders.shrink(counts)
        shares = ratio(counts, problem.by_column(counts)[:, problem.column])
        # A value that no row held is equally surprising in every segment.
        unseen = np.where(problem.ignored, 1.0, 1 / (1 + total.weight[0]))
        table = np.log(np.where(total.counts > 0, shares, unseen)) * problem.slot_weight
        for j in np.flatnonzero(problem.shared_slot >= 0).tolist():
            # p(value) = p(shared or not) * p(value | not shared). The first has its own weight.
            slot, span = problem.shared_slot[j], slice(*problem.offsets[j : j + 2])
            held = np.clip(shares[:, [slot]], 1e-300, 1 - 1e-15)
            either = np.where(np.arange(span.start, span.stop) == slot, held, 1 - held)
            change = problem.shared_weight[j] - problem.categorical_weight[j]
            table[:, span] += change * np.log(either) * (total.counts[:, span] > 0)

        centre = problem.means(parts)
        variance = self.variances(parts.seen, np.maximum(parts.squares - parts.sums * centre, 0))
        half_precision = problem.numeric_weight / (2 * variance)
        log_normalizer = problem.numeric_weight * np.log(2 * np.pi * variance) / -2
        log_normalizer -= half_precision * self.jitter

        sizes = parts.weight + 1e-9
        bias = np.log(sizes / total.weight[0]) if self.soft else np.zeros(len(sums))
        return Scorer(bias, table.T, centre.T, half_precision.T, log_normalizer.T)

    @property
    def jitter(self) -> Floats:
        return self.problem.jitter

    def variances(self, seen: Floats, squares: Floats) -> Floats:
        variance = (squares + self.smoothing * self.problem.variance) / (seen + self.smoothing)
        return np.asarray(variance + self.jitter)

    def own_scores(self) -> Floats:
        problem, moments = self.problem, self.problem.leaves.stats.moments
        seen, squares = (moments[..., field] * problem.unit for field in (SEEN, SCALED_SQUARES))
        variance = self.variances(seen, squares)
        squares = squares + seen * self.jitter
        scores = (squares / variance + seen * np.log(2 * np.pi * variance)) @ problem.numeric_weight
        scores = scores / -2 - self.entropies
        return np.asarray(
            scores + self.soft * xlogy(problem.weight, problem.weight / problem.total.weight[0])
        )

    @cached_property
    def entropies(self) -> Floats:
        """Each leaf's rows times the weighted entropy of its categorical columns."""
        problem = self.problem
        counts = problem.sufficient[:, 1 : 1 + problem.n_slots]
        if not counts.nnz:
            return np.zeros(len(problem.weight))
        leaf, starts = problem.column_runs(counts)
        column, rows = problem.column[counts.indices[starts]], np.add.reduceat(counts.data, starts)
        entropy = np.add.reduceat(entr(counts.data), starts) - entr(rows)
        held = np.add.reduceat(counts.data * np.isin(counts.indices, problem.shared_slot), starts)
        either = entr(held) + entr(np.maximum(rows - held, 0)) - entr(rows)
        weighted = problem.categorical_weight[column] * (entropy - either)
        return sums_by(leaf, weighted + problem.shared_weight[column] * either, len(problem.weight))
