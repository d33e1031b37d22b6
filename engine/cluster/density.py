"""A mixture's parameters as a plain probability model, in which every column counts in full.

A mixture labels rows with weighted scores, whose total is no probability. Its log-likelihood is
reported from this model, so that it can be compared with other packages' and between weightings.
"""

from typing import Any

import numpy as np
from scipy.special import entr

from tallytree.birch.features import MEAN, SEEN
from tallytree.cluster.centres import leaf_scores
from tallytree.cluster.family import posterior
from tallytree.cluster.problem import Problem
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.segments import PRICES, Segments
from tallytree.runtime.arrays import Floats, ratio


def density(segments: Segments) -> Scorer:
    """Undoes `LatentClasses.estimate`'s weights."""
    problem, scorer = segments.problem, segments.scorer
    table, bias = scorer.table.copy(), scorer.bias + segments.details.get(PRICES, 0)
    for j in np.flatnonzero(problem.shared_slot >= 0).tolist():
        slot, span = problem.shared_slot[j], slice(*problem.offsets[j : j + 2])
        held = np.minimum(np.exp(table[slot] / problem.shared_weight[j]), 1 - 1e-15)
        table[span] -= (problem.shared_weight[j] - problem.categorical_weight[j]) * np.log1p(-held)
        table[slot] = problem.categorical_weight[j] * np.log(held)
    chances = np.exp(np.maximum(table.T / problem.slot_weight, -700))

    # A value that was ignored, or pooled with others, gets back its own share of the table.
    plain = Problem(segments.active, segments.ignores_nulls)
    counts, sizes = plain.total.counts, np.exp(bias) / np.exp(bias).sum()
    chances *= counts / (sizes @ chances)
    chances = ratio(chances, plain.by_column(chances)[:, plain.column])
    unseen = np.where(plain.ignored, 1.0, 1 / (1 + plain.total.weight[0]))
    table = np.log(np.where(chances > 0, chances, unseen)).T

    half_precision = scorer.half_precision / problem.numeric_weight[:, None]
    return Scorer(
        np.log(sizes), table, scorer.centre, half_precision, np.log(half_precision / np.pi) / 2
    )


def likelihood_and_doubt(scores: Floats) -> Floats:
    """For each line of a density's scores: its log-likelihood, and the entropy of its segment."""
    shares, total = posterior(scores)
    return np.array([total, entr(shares).sum(axis=1)])


def free_parameters(segments: Segments) -> int:
    plain, k = Problem(segments.active, segments.ignores_nulls), len(segments)
    values = np.bincount(plain.column, plain.total.counts[0] > 0)
    return k - 1 + k * int(np.maximum(values - 1, 0).sum() + 2 * plain.n_numeric)


def criteria(segments: Segments, likelihood: float, doubt: float, rows: float) -> dict[str, Any]:
    """From the means of `likelihood_and_doubt` over so many rows, as StepMix defines them."""
    k, parameters = len(segments), free_parameters(segments)
    return {
        "log_likelihood": likelihood,
        "parameters": parameters,
        "aic": -2 * rows * likelihood + 2 * parameters,
        "bic": -2 * rows * likelihood + parameters * float(np.log(rows)),
        "relative_entropy": 1 - doubt / float(np.log(k)) if k > 1 else None,
    }


def criteria_of_leaves(segments: Segments) -> dict[str, Any]:
    """All rows of a leaf share one membership, so the likelihood is at most that of the rows."""
    leaves = segments.active
    problem, moments = Problem(leaves, segments.ignores_nulls), leaves.stats.moments
    means = np.average(
        likelihood_and_doubt(leaf_scores(problem, density(segments))), 1, problem.weight
    )
    slopes = leaves.layout.scale.log_slopes(moments[..., MEAN].T) * moments[..., SEEN].T
    likelihood = means[0] + slopes.sum() / leaves.stats.weight.sum()
    return criteria(segments, float(likelihood), float(means[1]), leaves.evidence)
