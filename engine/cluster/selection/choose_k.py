"""Choosing k: the largest number of segments that are distinct and that repeat.

This is the rule of Tibshirani and Walther, "Cluster Validation by Prediction Strength", with the
test of `distinct` for what counts as a segment. If the finest distinct segments repeat, the table
has a natural k. In most real tables they do not: every segment can be divided again, in many ways.
Then k is the largest of a few, which a reader can take in, that come back from other rows.
If none does, it is the k with the highest gain in log-likelihood times agreement between fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tallytree.cluster.agglomerate import agglomerate, criterion
from tallytree.cluster.agreement import contingency, overlaps
from tallytree.cluster.family import Solution
from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.problem import Options, Problem
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.search import FINE_GROUPS
from tallytree.cluster.selection.ladder import ladder
from tallytree.cluster.selection.natural import distinct_segments, merged
from tallytree.cluster.selection.stability import MOST_LEAVES, Stability, replicated
from tallytree.runtime.arrays import Floats, Ints

MAX_K = 30

REPEATS = 0.85
"""The agreement between fits from which segments repeat."""

CLEAR_GAIN = 0.5
"""Nats a row by which natural segments stand apart; compare `distinct.LEAST_GAIN`."""

READABLE = 10
"""The most segments that a table without a natural k is given."""

ENOUGH = 2 / 3
"""Two halves nearly always repeat, and say little. So a k must reach this share of the gain in
log-likelihood of the best readable one."""

DRAFT = "k is yet to be chosen"
_DISTINCT = "the rows fall into {} distinct segments, and none of them divides further"


@dataclass(frozen=True)
class Choice:
    k: int
    natural: bool
    reason: str
    fits: list[Scorer]
    """Mixtures of k segments, the best first."""

    scores: Floats
    """For k = 1, 2 and so on: the nats a row gained over k = 1, the smallest segment's share, and
    the agreement between fits. NaN where it is not known."""

    def details(self) -> dict[str, Any]:
        named = dict(zip(("evidence", "smallest", "stability"), self.scores.T.copy(), strict=True))
        return {"k": self.k, "natural": self.natural, "reason": self.reason, **named}


def choose_k(problem: Problem, options: Options, max_k: int = MAX_K) -> Choice:
    # Of a large sample of rows, the first few thousand show the distinct segments.
    some = (
        problem.of_leaves(np.arange(min(len(problem.weight), MOST_LEAVES)))
        if problem.leaves.sampled
        else problem
    )
    least = options.min_size * some.weight.sum() / problem.weight.sum()
    _ = some.points, some.lines  # computed once, before the threads ask for them
    runs = options.thread_pool.map(
        lambda rng: distinct_segments(some, FINE_GROUPS, least, rng),
        np.random.default_rng(options.seed).spawn(2),
    )
    fewer, more = sorted(runs, key=np.max)
    if not fewer.any():
        return _natural(some, fewer)
    # Natural segments come back from another start, and when far more evidence is demanded.
    k, strict = int(more.max()) + 1, merged(some, fewer, least, CLEAR_GAIN)
    table = contingency(more, strict, some.weight, k)
    repeat = (overlaps(table).mean() + overlaps(table.T)[: strict.max() + 1].mean()) / 2 >= REPEATS
    if repeat and k <= max_k:
        return _natural(some, more)
    if options.draft:
        return Choice(1, False, DRAFT, _natural(some, 0 * fewer).fits, np.full((1, 3), np.nan))
    choice = _readable(problem, options, min(max_k, int(fewer.max()) + 1), k if repeat else None)
    return replace(choice, reason=_DISTINCT.format(k)) if choice.k == k else choice


def _natural(problem: Problem, group: Ints) -> Choice:
    family, k = LatentClasses(problem), int(group.max()) + 1
    sums, scores = problem.sums(group, k), np.full((k, 3), np.nan)
    merges = agglomerate(criterion(problem, ward=False, evidence=True), sums)
    for count in range(1, k + 1):
        solution = family.converge(problem.sums(merges.cut(count)[group], count), 1)
        scores[count - 1, :2] = _gain_and_smallest(family, solution)
    reason = _DISTINCT.format(k)
    if k == 1:
        reason = "no split into segments explains the rows clearly better than one segment does"
    return Choice(k, True, reason, [family.estimate(sums)], scores)


def rungs(
    problem: Problem, options: Options, ks: Sequence[int]
) -> list[tuple[list[Scorer], Floats]]:
    """For each k: mixtures that were found in other rows, the best first, and a line of
    `Choice.scores`. There are none for a k that fewer than two searches reach."""
    ladders = replicated(problem, options, lambda part, rng: ladder(part, max(ks), rng))
    test = LatentClasses(problem.of_leaves(np.arange(min(len(problem.weight), 2 * MOST_LEAVES))))
    one = test.converge(test.problem.sums(np.zeros(len(test.problem.weight), np.int64), 1), 1)

    def compare(k: int) -> tuple[list[Scorer], Floats]:
        if k == 1:
            return [one.scorer], np.array([0.0, 1.0, 1.0])
        fits = [test.converge(found[k], 10, 1e-4) for found in ladders if k in found]
        if len(fits) < 2:
            return [], np.full(3, np.nan)
        best, *others = sorted(fits, key=lambda fit: -fit.objective)
        stable = Stability.of(best.group, [fit.group for fit in others], test.problem.weight, k)
        scorers = [fit.scorer for fit in (best, *others)]
        return scorers, np.array([*_gain_and_smallest(test, best), stable.agreement.mean()])

    return options.thread_pool.map(compare, ks)


def _readable(problem: Problem, options: Options, most: int, natural: int | None) -> Choice:
    """For a table with no natural k, or with more natural segments than are allowed."""
    found = rungs(problem, options, range(1, min(most, READABLE) + 1))
    scores = np.array([rung[1] for rung in found])
    gain, smallest, stability = scores.T
    allowed = smallest > options.min_size / problem.weight.sum()
    allowed[0] = True
    allowed &= np.isfinite(gain)
    enough = gain >= ENOUGH * gain[allowed].max()
    repeating = np.flatnonzero(allowed & enough & (stability >= REPEATS))
    k = 1 + int(
        repeating[-1] if len(repeating) else np.where(allowed, gain * stability, -1).argmax()
    )

    reason = "the table has no natural number of segments, since each can be divided again"
    if natural:
        reason = f"the table's {natural} distinct segments are more than max_k allows"
    if len(repeating):
        reason += f"; {k} is the most that come back when other rows are clustered"
    else:
        reason += f"; no detailed division comes back whole from other rows, and {k} keeps most"
    return Choice(k, False, reason, found[k - 1][0], scores)


def _gain_and_smallest(family: LatentClasses, solution: Solution) -> tuple[float, float]:
    weight = family.problem.weight
    gain = (solution.objective - family.undivided) / weight.sum()
    return float(gain), float(solution.sizes(weight).min() / weight.sum())
