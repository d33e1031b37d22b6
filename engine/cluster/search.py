"""Finding a good optimum of a family's objective: many starts, then swaps.

Some starts are k-means++ seeds. Others merge fine groups down to k, which keeps rare segments
that no seed drawn by weight would hit. A swap dissolves one segment and cuts another in two.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tallytree.cluster.agglomerate import Criterion, agglomerate
from tallytree.cluster.family import Family, Solution
from tallytree.cluster.problem import Options
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.seeding import Random, draw, fine_groups, seeded
from tallytree.errors import TallytreeError
from tallytree.runtime.arrays import Floats, Ints, sums_by

FINE_GROUPS = 200

_MOST_MERGED = 1500
"""Merging takes time in the cube of the groups; beyond this k, only seeds start."""

_CHAINS = 2
_SWAP_WORK = 3e8
"""Multiplications in one round, summed over a chain's swaps: small problems get more swaps."""

_ROUGH = 3e-4


def search(family: Family, k: int, options: Options, criteria: Sequence[Criterion]) -> Solution:
    problem = family.problem
    if k == 1:
        return family.converge(problem.total_sums)

    def from_seeds(rng: Random) -> Ints:
        return seeded(problem, np.arange(len(problem.weight)), k, rng)

    def from_merging(rule: Criterion, rng: Random) -> Ints:
        group = fine_groups(problem, max(FINE_GROUPS, min(3 * k, k + 300)), rng)
        path = agglomerate(rule, problem.sums(group, group.max() + 1), k)
        return path.cut(k)[group]

    starts: list[Callable[[Random], Ints]] = []
    starts += [partial(from_merging, rule) for rule in criteria if k <= _MOST_MERGED]
    starts += [from_seeds] * options.starts
    rngs = np.random.default_rng(options.seed).spawn(len(starts) + _CHAINS)

    def run(index: int) -> tuple[float, Scorer]:
        solution = family.converge(problem.sums(starts[index](rngs[index]), k), 30, _ROUGH)
        return solution.objective, solution.scorer

    def improve(index: int) -> Solution:
        return _swap_around(family, family.converge(found[index][1], 1), rngs[-1 - index])

    _ = problem.points, family.alone  # computed once, before the threads ask for them
    found = sorted(options.thread_pool.map(run, range(len(starts))), key=lambda start: -start[0])
    improved = options.thread_pool.map(improve, range(min(_CHAINS, len(found))))
    return family.converge(max(improved, key=lambda s: s.objective).scorer)


def _swap_around(family: Family, best: Solution, rng: Random) -> Solution:
    k = len(best.scorer)
    cells = family.problem.sufficient.nnz + 100 * len(best.group)
    swaps = int(np.clip(_SWAP_WORK / (cells * (k + 8)), 4, 400))
    failures, patience = 0, 10 + 4 * k
    for _ in range(swaps):
        cost = _usefulness(best)
        # Moving the centres can win back some of what dissolving costs, but hardly two thirds.
        if cost.min() > 3 * sums_by(best.group, family.regret(best.scores, best.group)).max():
            break
        dissolved = draw(1 / (np.argsort(np.argsort(cost)).astype(np.float64) + 1), rng)
        trial = family.converge(_swapped(family, best, dissolved, None, rng), 12, _ROUGH)
        if trial.objective > best.objective:
            if trial.objective > best.objective + _ROUGH * family.stake(best.objective):
                failures = 0
            best = trial
        if (failures := failures + 1) > patience:
            break
    return best


def _usefulness(solution: Solution) -> Floats:
    """What dissolving each segment would cost."""
    top = np.partition(solution.scores, -2, axis=1)[:, -2:]
    return sums_by(solution.group, top[:, 1] - top[:, 0], len(solution.scorer))


def _swapped(
    family: Family, solution: Solution, dissolved: int, claim: Floats | None, rng: Random
) -> Floats:
    """Statistics with one segment dissolved and another, drawn by `claim` or regret, halved."""
    problem, k = family.problem, len(solution.scorer)
    group = solution.group.copy()
    orphans = np.flatnonzero(group == dissolved)
    scores = solution.scores[orphans]
    scores[:, dissolved] = -np.inf
    group[orphans] = scores.argmax(axis=1)
    claim = family.regret(solution.scores, solution.group) if claim is None else claim
    members = np.flatnonzero(group == group[draw(claim, rng)])
    halves = seeded(problem, members, 2, rng)
    group[members[halves == 1]] = dissolved
    return problem.sums(group, k)


def with_sizes(family: Family, solution: Solution, options: Options) -> Solution | None:
    """The solution, changed until each segment has a leaf and the least size, or else None."""
    weight, k = family.problem.weight, len(solution.scorer)
    rng = np.random.default_rng(options.seed)
    for attempt in range(20 + 10 * k):
        sizes = solution.sizes(weight)
        if sizes.min() > 0 and sizes.min() >= options.min_size:
            return solution
        claim = weight * sizes[solution.group] * (np.bincount(solution.group)[solution.group] > 1)
        # Many rounds would find the way back to the small segment, so each attempt gets fewer.
        rounds = max(1, 20 >> attempt * 2 // k)
        solution = family.converge(
            _swapped(family, solution, int(sizes.argmin()), claim, rng), rounds
        )
    return None


def too_many(k: int, options: Options) -> TallytreeError:
    if options.min_size:
        return TallytreeError(
            f"Found no {k} segments that all reach min_size. Lower k or min_size."
        )
    return TallytreeError(
        f"The leaves do not fall into {k} different segments under this method. "
        "Lower k, or summarize with more leaves."
    )
