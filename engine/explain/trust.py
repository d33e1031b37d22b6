"""How far a model can be trusted: what the leaves blur, and whether other seeds agree."""

from dataclasses import dataclass

import numpy as np

from tallytree.birch.features import SCALED_SQUARES
from tallytree.cluster.fitting import fit_segments
from tallytree.cluster.segments import Segments
from tallytree.errors import TallytreeError
from tallytree.label.evaluate import agreement
from tallytree.leaves.stats import GroupStats
from tallytree.runtime.arrays import Floats, ratio

REFITS = 3


@dataclass(frozen=True)
class Stability:
    agreement: list[float]
    """The adjusted Rand index between the model and each refit, over the leaves' rows."""

    overlap: Floats
    """For each segment, the mean Jaccard index with its closest segment in each refit."""


def blurred(segments: Segments) -> float:
    """The share of the variation between rows that lies within leaves, out of any method's reach.

    Variation is the mean distance between two rows: mismatches plus half the squared scaled gaps.
    """
    problem = segments.problem

    def variation(stats: GroupStats) -> float:
        pure = ratio(stats.counts**2, stats.weight[:, None])
        mixed = ((stats.counts - pure) @ problem.slot_weight).sum()
        return float(mixed + (stats.moments[..., SCALED_SQUARES] @ problem.numeric_weight).sum())

    active = segments.active
    return float(np.clip(ratio(variation(active.stats), variation(active.total)), 0, 1))


def stability(segments: Segments) -> Stability | None:
    """Fit the same leaves again from other seeds. None where the seed plays no part."""
    method, k, options = segments.method, len(segments), segments.options
    if not method.takes_k or k == 1 or options.get("init") is not None:
        return None
    scores, overlaps = [], []
    for attempt in range(1, REFITS + 1):
        seed = (options.get("seed", 0) + attempt) % 2**63
        try:
            other = fit_segments(segments.leaves, k, method.name, **options | {"seed": seed})
        except TallytreeError:
            # From this seed there are no k such segments, which is the utmost disagreement.
            group = np.zeros_like(segments.group)
        else:
            group = other.group
        table = np.zeros((k + 1, k + 1))
        np.add.at(table, (segments.group, group), segments.problem.weight)
        unions = table.sum(axis=1)[:, None] + table.sum(axis=0) - table
        scores.append(agreement(table)["ari"])
        overlaps.append(ratio(table, unions).max(axis=1)[:k])
    return Stability(scores, np.mean(overlaps, axis=0))
