"""A mixture's parameters as a plain probability model, in which every column counts in full.

A mixture labels rows with weighted scores, whose total is no probability. Its log-likelihood is
reported from this model, so that it can be compared with other packages' and between weightings.
"""

import numpy as np

from tallytree.cluster.problem import Problem
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.segments import Segments
from tallytree.runtime.arrays import ratio


def density(segments: Segments) -> Scorer:
    """Undoes `LatentClasses.estimate`'s weights."""
    problem, scorer = segments.problem, segments.scorer
    table = scorer.table.copy()
    for j in np.flatnonzero(problem.shared_slot >= 0).tolist():
        slot, span = problem.shared_slot[j], slice(*problem.offsets[j : j + 2])
        held = np.minimum(np.exp(table[slot] / problem.shared_weight[j]), 1 - 1e-15)
        table[span] -= (problem.shared_weight[j] - problem.categorical_weight[j]) * np.log1p(-held)
        table[slot] = problem.categorical_weight[j] * np.log(held)
    chances = np.exp(np.maximum(table.T / problem.slot_weight, -700))

    # A value that was ignored, or pooled with others, gets back its own share of the table.
    plain = Problem(segments.active, segments.ignores_nulls)
    counts, sizes = plain.total.counts, np.exp(scorer.bias) / np.exp(scorer.bias).sum()
    chances *= counts / (sizes @ chances)
    chances = ratio(chances, plain.by_column(chances)[:, plain.column])
    unseen = np.where(plain.ignored, 1.0, 1 / (1 + plain.total.weight[0]))
    table = np.log(np.where(chances > 0, chances, unseen)).T

    half_precision = scorer.half_precision / problem.numeric_weight[:, None]
    return Scorer(
        np.log(sizes), table, scorer.centre, half_precision, np.log(half_precision / np.pi) / 2
    )
