"""How far a model can be trusted: what the leaves blur, and whether other rows agree."""

import numpy as np

from tallytree.birch.features import SCALED_SQUARES
from tallytree.cluster.fitting import fitting_threads
from tallytree.cluster.problem import Options, Problem
from tallytree.cluster.seeding import Random
from tallytree.cluster.segments import Segments
from tallytree.cluster.selection.stability import Stability, replicated
from tallytree.errors import TallytreeError
from tallytree.leaves.stats import GroupStats
from tallytree.runtime.arrays import Ints, ratio
from tallytree.runtime.threads import ThreadPool

_STARTS = 2


def blurred(segments: Segments) -> float:
    """The share of the variation between rows that lies within leaves, out of any method's reach.

    Variation is the mean distance between two rows: mismatches plus half the squared scaled gaps.
    """
    problem = segments.problem

    def variation(stats: GroupStats) -> float:
        pure = ratio(stats.counts**2 @ problem.slot_weight, stats.weight)
        mixed = (stats.counts @ problem.slot_weight - pure).sum()
        return float(mixed + (stats.moments[..., SCALED_SQUARES] @ problem.numeric_weight).sum())

    active = segments.active
    return float(np.clip(ratio(variation(active.stats), variation(active.total)), 0, 1))


def stability(segments: Segments) -> Stability | None:
    """Whether the segments come back from other rows. None where they cannot be fitted again.

    That is known after a search on sampled rows. Otherwise halves of the leaves are clustered.
    """
    if known := segments.details.get("stability"):
        return Stability(**known)
    method, k, given = segments.method, len(segments), segments.options
    if (
        not (method.takes_k and method.family)
        or k == 1
        or given.get("init")
        or given.get("max_size")
    ):
        return None
    problem, own = segments.problem, {key: given[key] for key in method.own_options if key in given}

    def fit(half: Problem, rng: Random) -> Ints:
        try:
            with ThreadPool(1) as alone:
                found = method.fit(
                    half, k, Options(alone, int(rng.integers(2**31)), _STARTS), **own
                )
        except TallytreeError:
            # This half has no k such segments, which is the utmost disagreement.
            return np.zeros_like(segments.group)
        return np.asarray(
            found.owner[(problem.sufficient @ found.scorer.coefficients()).argmax(axis=1)]
        )

    with fitting_threads(None) as thread_pool:
        others = replicated(problem, Options(thread_pool, given.get("seed", 0)), fit)
    return Stability.of(segments.group, others, problem.weight, k)
