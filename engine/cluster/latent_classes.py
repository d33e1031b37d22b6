"""The latent class model: within a segment, columns are independent, categorical or Gaussian."""

from dataclasses import dataclass

import numpy as np

from tallytree.cluster.agglomerate import variance_floor
from tallytree.cluster.family import Family
from tallytree.cluster.scorer import Scorer
from tallytree.runtime.arrays import Floats, ratio

SMOOTHING = 0.05
"""Pseudo-counts: each segment holds this many further rows, spread like the whole table."""


@dataclass(frozen=True)
class LatentClasses(Family):
    smoothing: float = SMOOTHING
    shared: bool = True
    """False gives each leaf to one segment, and ignores the segments' sizes in choosing it."""

    @property
    def soft(self) -> bool:
        return self.shared

    def estimate(self, sums: Floats) -> Scorer:
        problem, parts, total = self.problem, self.problem.split(sums), self.problem.total
        extra = self.smoothing / total.weight[0]

        counts = parts.counts + extra * total.counts
        shares = ratio(counts, problem.by_column(counts)[:, problem.column])
        # A value that no row held is equally surprising in every segment.
        unseen = np.where(problem.ignored, 1.0, 1 / (1 + total.weight[0]))
        table = np.log(np.where(total.counts > 0, shares, unseen)) * problem.slot_weight

        centre = problem.means(parts)
        squares = np.maximum(parts.squares - parts.sums * centre, 0)
        variance = (squares + self.smoothing * problem.variance) / (parts.seen + self.smoothing)
        variance = np.maximum(variance, variance_floor(problem))
        half_precision = problem.numeric_weight / (2 * variance)
        log_normalizer = problem.numeric_weight * np.log(2 * np.pi * variance) / -2

        sizes = parts.weight + 1e-9
        bias = np.log(sizes / total.weight[0]) if self.shared else np.zeros(len(sums))
        return Scorer(bias, table.T, centre.T, half_precision.T, log_normalizer.T)
