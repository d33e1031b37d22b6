"""A mixture for every k up to some limit, from one search."""

import numpy as np

from tallytree.cluster.agglomerate import agglomerate, criterion
from tallytree.cluster.family import Solution
from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.problem import Problem
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.seeding import Random, seeded
from tallytree.runtime.arrays import Ints
from tallytree.runtime.simd import SCORES

_DESCENTS = 2
_ROUGH = 3e-4


def ladder(problem: Problem, most: int, rng: Random) -> dict[int, Scorer]:
    """For each k from 2, the best of merging down from more segments and halving one of k - 1.

    A k for which the search finds no mixture is absent.
    """
    family, best = LatentClasses(problem), dict[int, Solution]()

    def offer(solution: Solution) -> None:
        k = len(solution.scorer)
        if k <= most and (k not in best or solution.objective > best[k].objective):
            best[k] = solution

    rule, everyone = criterion(problem, ward=False, evidence=True), np.arange(len(problem.weight))
    for _ in range(_DESCENTS):
        group = seeded(problem, everyone, max(SCORES, most + 4), rng)
        solution = family.converge(problem.sums(group, group.max() + 1), 12, _ROUGH)
        while True:
            used, group = np.unique(solution.group, return_inverse=True)
            if len(used) == len(solution.scorer):
                offer(solution)
            if (k := min(len(used) - 1, max(most, len(used) - 2))) < 2:
                break
            group = agglomerate(rule, problem.sums(group, len(used)), k).cut(k)[group]
            solution = family.converge(problem.sums(group, k), 4, _ROUGH)
    for k in range(2, most + 1):
        if k - 1 in best:
            offer(_with_one_halved(family, best[k - 1], rng))
        if k in best:
            offer(family.converge(best[k].scorer, 20, _ROUGH))
    return {k: solution.scorer for k, solution in best.items() if k > 1}


def _with_one_halved(family: LatentClasses, solution: Solution, rng: Random) -> Solution:
    group, k = solution.group.copy(), len(solution.scorer)
    group[halving(family, group, rng)] = k
    return family.converge(family.problem.sums(group, k + 1), 8, _ROUGH)


def halving(family: LatentClasses, group: Ints, rng: Random) -> Ints:
    """Try each segment, on its own leaves. Gives one half of the one that gains most."""
    problem, most, moved = family.problem, -np.inf, np.empty(0, np.int64)
    for segment in range(group.max() + 1):
        if len(members := np.flatnonzero(group == segment)) > 1:
            part = LatentClasses(problem.of_leaves(members))
            halves = part.converge(
                part.problem.sums(seeded(problem, members, 2, rng), 2), 8, _ROUGH
            )
            if (gain := halves.objective - part.undivided) > most:
                most, moved = gain, members[halves.group == 1]
    return moved
