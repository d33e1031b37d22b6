"""Latent classes by EM: within a segment, columns are independent, categorical or Gaussian."""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from tallytree.arrays import Floats, Mask, ratio
from tallytree.cluster.agglomerate import criterion, variance_floor
from tallytree.cluster.doubts import artefacts
from tallytree.cluster.family import Family, Solution
from tallytree.cluster.problem import Fit, Options, Problem
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.search import search, too_many, with_sizes

SMOOTHING = 0.05
"""Each segment holds this many made-up rows, spread like the whole table."""

_RETRIES = 3


@dataclass(frozen=True)
class Mixture(Family):
    smoothing: float = SMOOTHING
    shared: bool = True
    """False gives each leaf to one segment, and ignores the segments' sizes in choosing it."""

    @property
    def soft(self) -> bool:
        return self.shared

    def estimate(self, sums: Floats) -> Scorer:
        problem, stats, total = self.problem, self.problem.split(sums), self.problem.total
        extra = self.smoothing / total.weight[0]

        counts = stats.counts + extra * total.counts
        shares = ratio(counts, problem.by_column(counts)[:, problem.column])
        # A value that no row held is equally surprising in every segment.
        unseen = np.where(problem.ignored, 1.0, 1 / (1 + total.weight[0]))
        table = np.log(np.where(total.counts > 0, shares, unseen)) * problem.slot_weight

        centre = problem.means(stats)
        squares = np.maximum(stats.squares - stats.sums * centre, 0)
        variance = (squares + self.smoothing * problem.variance) / (stats.seen + self.smoothing)
        variance = np.maximum(variance, variance_floor(problem))
        bend = problem.number_weight / (2 * variance)
        peak = problem.number_weight * np.log(2 * np.pi * variance) / -2

        sizes = stats.weight + 1e-9
        bias = np.log(sizes / total.weight[0]) if self.shared else np.zeros(len(sums))
        return Scorer(bias, table.T, centre.T, bend.T, peak.T)


def fit(problem: Problem, k: int, options: Options) -> Fit:
    family, strict = Mixture(problem), Mixture(problem, shared=False)
    found = _without_artefacts(family, strict, _search(family, k, options), options)
    solution = with_sizes(family, found, options)
    if solution is None:
        # Some segment is never the likeliest, as happens when k is more than the table holds.
        solution = with_sizes(strict, strict.converge(problem.sums(found.group, k)), options)
    if solution is None:
        raise too_many(k, options)
    return Fit(solution.scorer, np.arange(k), solution.group)


def _search(family: Mixture, k: int, options: Options) -> Solution:
    rules = [criterion(family.problem, ward=False, evidence=evidence) for evidence in (True, False)]
    return search(family, k, options, rules)


def _reseated(family: Mixture, solution: Solution, doubted: Mask) -> Floats:
    """Statistics in which each doubted segment is one leaf that earns its name twice over."""
    weight, scores = family.problem.weight, np.where(doubted, -np.inf, solution.scores)
    earned = family.alone - scores.max(axis=1) + xlogy(weight, weight / weight.sum())
    group = scores.argmax(axis=1)
    group[np.argsort(-earned, kind="stable")[: doubted.sum()]] = np.flatnonzero(doubted)
    return family.problem.sums(group, len(doubted))


def _without_artefacts(
    family: Mixture, strict: Mixture, best: Solution, options: Options
) -> Solution:
    """An artefact of the leaves can outscore a rare segment.

    So offer its place to the leaf that most deserves one, and else search again without its leaves.
    """
    problem, k = family.problem, len(best.scorer)
    doubted, latest = artefacts(strict, best.group, k), best
    fewest, kept = doubted.sum(), np.ones(len(best.group), bool)
    if fewest:
        trial = family.converge(_reseated(family, best, doubted))
        if (left := artefacts(strict, trial.group, k).sum()) < fewest:
            best, fewest = trial, left
    for _ in range(_RETRIES):
        kept &= ~doubted[latest.group]
        if not fewest or kept.sum() < 2 * k:
            break
        latest = family.converge(_search(Mixture(problem.of_leaves(kept)), k, options).scorer)
        doubted = artefacts(strict, latest.group, k)
        if doubted.sum() < fewest:
            best, fewest = latest, doubted.sum()
    return best
