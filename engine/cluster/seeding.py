"""First groupings of the leaves, around seeds that are spread out."""

import numpy as np

from tallytree.cluster.problem import Problem
from tallytree.runtime.arrays import Floats, Ints, Singles
from tallytree.runtime.jit import kernel

Random = np.random.Generator


def draw(weight: Floats, rng: Random) -> int:
    """An index, with chance in proportion to its weight."""
    running = np.cumsum(weight)
    return min(int(np.searchsorted(running, rng.random() * running[-1], "right")), len(weight) - 1)


def seeded(points: Singles, weight: Floats, count: int, rng: Random, isolated: int = 0) -> Ints:
    """Group points around up to `count` seeds, drawn by weight times squared distance (k-means++).

    The last `isolated` seeds are the farthest points however light, which is how a rare segment
    gets a seed. Half of a lone row's distance is its own noise, which a heavier leaf averages out.
    """
    group, gap = np.zeros(len(weight), np.int64), np.full(len(weight), np.inf, np.float32)
    scratch, seed = np.empty_like(gap), draw(weight, rng)
    signal = weight / (weight + 1)
    for number in range(count):
        _claim(points, seed, number, group, gap, scratch)
        if not gap.any():
            break
        seed = (
            int((gap * signal).argmax())
            if number + 1 >= count - isolated
            else draw(weight * gap, rng)
        )
    return group


def fine_groups(problem: Problem, count: int, rng: Random) -> Ints:
    """Up to `count` small groups, none empty, from which larger ones can be built by merging."""
    if len(problem.weight) <= count:
        return np.arange(len(problem.weight))
    group = seeded(problem.points, problem.weight, count, rng, isolated=count // 3)
    return np.unique(group, return_inverse=True)[1]


@kernel
def _claim(
    points: Singles, seed: int, number: int, group: Ints, gap: Singles, new: Singles
) -> None:
    """Move to group `number` the points that are nearer to the seed than to their own."""
    for i in range(len(new)):
        new[i] = 0
    for line in points:
        at = line[seed]
        for i in range(len(new)):
            new[i] += (line[i] - at) * (line[i] - at)
    for i in range(len(new)):
        if new[i] < gap[i]:
            group[i], gap[i] = number, new[i]
