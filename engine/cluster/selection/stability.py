"""Whether segments come back when other rows are clustered (Hennig; Tibshirani and Walther)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tallytree.birch.features import SQUARES
from tallytree.cluster.agreement import agreement, contingency, overlaps
from tallytree.cluster.problem import Options, Problem
from tallytree.cluster.seeding import Random
from tallytree.runtime.arrays import Floats, Ints

Result = TypeVar("Result")

REPLICATES = 4
MOST_LEAVES = 6144
"""In one replicate. It matters where the leaves are a sample's single rows."""


@dataclass(frozen=True)
class Stability:
    agreement: Floats
    """The adjusted Rand index between some segments and those of each replicate."""

    overlap: Floats
    """For each segment, the mean Jaccard index with its closest one in each replicate."""

    @staticmethod
    def of(group: Ints, others: Sequence[Ints], weight: Floats, k: int) -> "Stability":
        tables = [contingency(group, other, weight, k) for other in others]
        scores = np.array([agreement(table)["ari"] for table in tables])
        return Stability(scores, np.mean([overlaps(table) for table in tables], axis=0))


def replicated(
    problem: Problem, options: Options, fit: Callable[[Problem, Random], Result]
) -> list[Result]:
    """Fit halves of the leaves, or smaller parts of many, that overlap as little as can be."""
    rng, count = np.random.default_rng([options.seed, REPLICATES]), len(problem.weight)
    size, parts = min(MOST_LEAVES, -(-count // 2)), list[Ints]()
    while len(parts) < REPLICATES:
        order = rng.permutation(count)
        parts += [
            np.sort(order[start : start + size]) for start in range(0, count - size // 2, size)
        ]
    _ = problem.sufficient  # computed once, before the threads ask for it
    stats, rows = problem.leaves.stats, problem.weight.round().astype(np.int64)
    equal = np.diff(stats.counts.indptr) == len(problem.leaves.layout.categorical)
    divisible = equal & ~stats.moments[..., SQUARES].any(axis=1) & (rows > 1)

    def fit_part(job: tuple[Ints, Random]) -> Result:
        part, rng = job
        if not divisible.any():
            return fit(problem.of_leaves(part), rng)
        # A leaf of equal rows stands for all of them, so each is drawn on its own.
        share = np.isin(np.arange(count), part).astype(np.float64)
        share[divisible] = rng.binomial(rows[divisible], size / count) / rows[divisible]
        kept = np.flatnonzero(share) if share.any() else part
        return fit(problem.of_leaves(kept, share[kept] if share.any() else None), rng)

    return options.thread_pool.map(fit_part, zip(parts, rng.spawn(REPLICATES), strict=False))
