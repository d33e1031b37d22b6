"""The default method: latent classes, fitted by EM."""

import numpy as np
from scipy.special import xlogy

from tallytree.cluster.agglomerate import criterion
from tallytree.cluster.family import Solution
from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.method import Method
from tallytree.cluster.problem import Fit, Options, Problem
from tallytree.cluster.search import search, too_many, with_sizes
from tallytree.cluster.selection.natural import FEWEST_ROWS
from tallytree.cluster.selection.spurious import spurious_clusters
from tallytree.runtime.arrays import Floats, Mask

_RETRIES = 3


def fit(problem: Problem, k: int, options: Options) -> Fit:
    family, strict = LatentClasses(problem), LatentClasses(problem, by_probability=False)
    if options.start is None:
        found = _without_spurious(family, strict, _search(family, k, options), options)
    else:
        found = family.converge(options.start)
    solution = with_sizes(family, found, options)
    if solution is None:
        # Some segment is never the likeliest, as happens when k is more than the table holds.
        solution = with_sizes(strict, strict.converge(problem.sums(found.group, k)), options)
    if solution is None:
        raise too_many(k, options)
    return Fit(solution.scorer, np.arange(k), solution.group)


def _search(family: LatentClasses, k: int, options: Options) -> Solution:
    rules = [criterion(family.problem, ward=False, evidence=evidence) for evidence in (True, False)]
    return search(family, k, options, rules)


def _reseeded(family: LatentClasses, solution: Solution, spurious: Mask) -> Floats:
    """Statistics in which each spurious segment is replaced by one leaf.

    Those leaves are taken that gain most as segments of their own: their log-likelihood alone,
    less that in their best segment, less n * log(N / n) for labelling their n rows of N.
    """
    weight, scores = family.problem.weight, np.where(spurious, -np.inf, solution.scores)
    earned = family.alone - scores.max(axis=1) + xlogy(weight, weight / weight.sum())
    group = scores.argmax(axis=1)
    group[np.argsort(-earned, kind="stable")[: spurious.sum()]] = np.flatnonzero(spurious)
    return family.problem.sums(group, len(spurious))


def _without_spurious(
    family: LatentClasses, strict: LatentClasses, best: Solution, options: Options
) -> Solution:
    """A spurious cluster can outscore a rare segment.

    So offer its place to the leaf that most deserves one, and else search again without its leaves.
    """
    problem, k = family.problem, len(best.scorer)
    spurious, latest = spurious_clusters(strict, best.group, k), best
    fewest, kept = spurious.sum(), np.ones(len(best.group), bool)
    least = min(FEWEST_ROWS, best.sizes(problem.weight).min())

    def sizable(solution: Solution) -> bool:
        return bool(solution.sizes(problem.weight).min() >= least)

    if fewest:
        trial = family.converge(_reseeded(family, best, spurious))
        if (left := spurious_clusters(strict, trial.group, k).sum()) < fewest and sizable(trial):
            best, fewest = trial, left
    for _ in range(_RETRIES):
        kept &= ~spurious[latest.group]
        if not fewest or kept.sum() < 2 * k:
            break
        latest = family.converge(_search(LatentClasses(problem.of_leaves(kept)), k, options).scorer)
        spurious = spurious_clusters(strict, latest.group, k)
        if spurious.sum() >= fewest or not sizable(latest):
            break  # Each search costs as much as the first.
        best, fewest = latest, spurious.sum()
    return best


METHOD = Method("mixture", fit, LatentClasses, "log_likelihood", discounts_repeats=True)
