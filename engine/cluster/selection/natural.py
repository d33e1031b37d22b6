"""The finest division of the leaves into segments that are all distinct."""

import numpy as np

from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.problem import Problem
from tallytree.cluster.seeding import Random, fine_groups
from tallytree.cluster.selection.distinct import LEAST_GAIN, Partition
from tallytree.cluster.selection.spurious import spurious_clusters
from tallytree.runtime.arrays import Floats, Ints

FEWEST_ROWS = 10
"""Fewer rows are outliers, not a segment, unless the whole table is tiny."""

_FEW = 24
"""Up to this many groups are merged one pair at a time; more, a third of them at once."""


_WORK = 2_000_000
"""Stored counts times rounds of EM. It converges slowly only where there are few columns."""


def distinct_segments(problem: Problem, groups: int, min_size: float, rng: Random) -> Ints:
    """Each leaf's segment, after merging from so many fine groups."""
    min_size = max(min_size, min(FEWEST_ROWS, problem.weight.sum() / 20))
    group = merged(problem, fine_groups(problem, groups, rng), min_size)
    strict = LatentClasses(problem, by_probability=False)
    while (k := int(group.max()) + 1) < groups // 4:
        if not (spurious := spurious_clusters(strict, group, k)).any():
            break
        real = problem.sums(group, k)[~spurious]
        group = _renumbered(LatentClasses(problem).converge(real, 1).group)
        group = merged(problem, group, min_size)
    group = _best_on_the_way_down(problem, group)
    return _fewest_as_likely(problem, group) if group.max() < _FEW else group


def merged(problem: Problem, group: Ints, min_size: float, least_gain: float = LEAST_GAIN) -> Ints:
    """Merge pairs that are not distinct. Between rounds, leaves may change sides."""
    while True:
        count = int(group.max()) + 1
        family = LatentClasses(problem, by_probability=count <= 2 * _FEW)
        solution = family.converge(problem.sums(group, count), 2 if count > _FEW else 8, 1e-4)
        if not (group := _renumbered(solution.group)).any():
            return group
        partition = Partition(problem, group)
        pairs, margin = partition.closest_pairs(least_gain)
        failing = (margin <= 0) | (partition.sizes[pairs].min(axis=1) < min_size)
        if not failing.any():
            return group
        group, _ = _joined(group, pairs[failing], margin[failing], max(1, count // 3))


def count_distinct(problem: Problem, group: Ints) -> int:
    """How many of some segments are left when those that are not distinct are merged."""
    group = _renumbered(group)
    while (count := int(group.max()) + 1) > 1:
        pairs, margin = Partition(problem, group).closest_pairs()
        if margin.min() > 0:
            break
        group, _ = _joined(group, pairs[margin <= 0], margin[margin <= 0], max(1, count // 3))
    return count


def _best_on_the_way_down(problem: Problem, group: Ints) -> Ints:
    """Each of many cuts through noise can pay for itself given the others, though together they do
    not. So go on merging down to one group, and keep the division with the most evidence."""
    best, lost, least = group, 0.0, 0.0
    while (count := int(group.max()) + 1) > 1:
        pairs, margin = Partition(problem, group).closest_pairs(least_gain=0)
        group, more = _joined(group, pairs, margin, 1 if count <= _FEW else count // 3)
        if (lost := lost + more) <= least:
            best, least = group, lost
    return best


def _fewest_as_likely(problem: Problem, group: Ints) -> Ints:
    """Where few columns leave a row's segment in doubt, the doubtful rows pass for segments, since
    the labels' entropy charges for doubt. A mixture without them is as likely, by Akaike's test."""
    family, best = LatentClasses(problem), group
    rounds, parameters, least = int(np.clip(_WORK // problem.sufficient.nnz, 8, 200)), 0, 0.0
    full = family.converge(problem.sums(group, group.max() + 1), rounds).objective
    while (count := int(group.max()) + 1) > 2:
        partition = Partition(problem, group)
        pairs, margin = partition.closest_pairs()
        smaller = pairs[0, partition.sizes[pairs[0]].argmin()]
        parameters += int(np.count_nonzero(problem.sums(group, count)[smaller]))
        least += LEAST_GAIN * partition.sizes[smaller]
        group, _ = _joined(group, pairs, margin, 1)
        solution = family.converge(problem.sums(group, count - 1), rounds)
        if full - solution.objective > max(parameters, least):
            break
        best = _renumbered(solution.group)
    return best


def _joined(group: Ints, pairs: Ints, margin: Floats, most: int) -> tuple[Ints, float]:
    """Merge those of the first pairs that share no group with an earlier one; and their margins."""
    home, met, lost = np.arange(group.max() + 1), set[int](), 0.0
    for (kept, gone), own in zip(pairs[:most].tolist(), margin, strict=False):
        if not {kept, gone} & met:
            home[gone], lost = kept, lost + own
        met |= {kept, gone}
    return _renumbered(home[group]), lost


def _renumbered(group: Ints) -> Ints:
    return np.unique(group, return_inverse=True)[1]
