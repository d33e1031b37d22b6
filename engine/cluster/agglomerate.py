"""Merging groups two at a time, always the pair whose merge loses least.

For categories the loss is the rise in rows times entropy, as in LIMBO, COOLCAT and SPSS TwoStep.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import entr, gammaln

from tallytree.cluster.problem import Problem
from tallytree.runtime.arrays import Floats, Ints, ratio
from tallytree.runtime.jit import inner, kernel, step


class Criterion(NamedTuple):
    offsets: Ints
    categorical_weight: Floats
    numeric_weight: Floats
    variance: Floats
    floor: Floats
    ward: bool
    """Numbers cost half their squared deviations; else each group has a Gaussian of its own."""

    evidence: bool
    """Credit a merge with the labels and the parameters that it saves.

    Cutting one segment in two along some column gains at most the entropy of the cut. So with
    this credit, only merges of groups that really differ cost anything. Categories are then
    scored by their Dirichlet-multinomial likelihood, and numbers charged as by BIC.
    """

    prior: Floats
    """By slot, the Dirichlet's pseudo-counts: the value's share * exp(its column's entropy)."""

    log_gamma: Floats
    """log(gamma(prior)), computed once."""


@dataclass(frozen=True)
class Dendrogram:
    """Merge i puts group pairs[i, 1] into group pairs[i, 0]."""

    groups: int
    pairs: Ints
    losses: Floats

    def cut(self, k: int) -> Ints:
        """Which of k clusters each first group is in."""
        home = np.arange(self.groups)
        for kept, gone in self.pairs[: self.groups - k][::-1]:
            home[gone] = home[kept]
        return np.unique(home, return_inverse=True)[1]

    def linkage(self) -> Floats:
        """The merges as SciPy's linkage matrix over the fine groups; heights are losses."""
        name: Ints = np.arange(self.groups)
        size = np.ones(self.groups)
        # A merge can make the next one cheaper, but a dendrogram's heights must not fall.
        heights = np.maximum.accumulate(np.maximum(self.losses, 0))
        matrix = np.empty((len(heights), 4))
        for merge, (kept, gone) in enumerate(self.pairs):
            size[kept] += size[gone]
            matrix[merge] = *sorted(name[[kept, gone]]), heights[merge], size[kept]
            name[kept] = self.groups + merge
        return matrix


def variance_floor(problem: Problem) -> Floats:
    """The least variance of a segment in each numeric column.

    A Gaussian on a value that many rows share would have no width, and win over all structure.
    So the floor rises with the chance that two rows tie.
    """
    scale = problem.leaves.layout.scale
    return np.maximum(scale.ties, 1e-6) * np.where(np.isinf(scale.knee), problem.variance, 1.0)


def criterion(problem: Problem, *, ward: bool, evidence: bool) -> Criterion:
    counts = problem.total.counts
    shares = ratio(counts, problem.by_column(counts)[:, problem.column])
    prior = (shares * np.exp(problem.by_column(entr(shares)))[:, problem.column])[0]
    return Criterion(
        problem.offsets,
        problem.categorical_weight,
        problem.numeric_weight,
        problem.variance,
        variance_floor(problem),
        ward,
        evidence,
        prior,
        gammaln(prior),
    )


def partition_score(rule: Criterion, sums: Floats) -> float:
    """The criterion's value for a whole partition: a log-likelihood, so higher is better."""
    values = np.empty(len(sums))
    _unions(rule, sums, np.zeros(sums.shape[1]), np.arange(len(sums)), values)
    return float(values.sum())


def agglomerate(rule: Criterion, sums: Floats, down_to: int = 1, min_size: float = 0) -> Dendrogram:
    """Groups lighter than `min_size` are merged first."""
    sums, count = sums.copy(), len(sums)
    own, losses = np.empty(count), np.full((count, count), np.inf)
    _unions(rule, sums, np.zeros(sums.shape[1]), np.arange(count), own)

    def find_losses(group: int, others: Ints) -> None:
        unions = np.empty(len(others))
        _unions(rule, sums, sums[group], others, unions)
        losses[group, others] = losses[others, group] = own[group] + own[others] - unions

    for group in range(1, count):
        find_losses(group, np.arange(group))
    alive, pairs, paid = np.arange(count), [], []
    while len(alive) > down_to:
        small = alive[sums[alive, 0] < min_size]
        kept, gone = divmod(int((losses[small] if len(small) else losses).argmin()), count)
        kept = int(small[kept]) if len(small) else kept
        pairs.append((kept, gone))
        paid.append(losses[kept, gone])
        sums[kept] += sums[gone]
        own[kept] += own[gone] - paid[-1]
        losses[gone] = losses[:, gone] = np.inf
        alive = alive[alive != gone]
        find_losses(kept, alive[alive != kept])
    return Dendrogram(count, np.array(pairs, np.int64).reshape(-1, 2), np.array(paid))


@inner
def _xlogx(x: float) -> float:
    return x * np.log(x) if x > 0 and x != 1 else 0.0


@inner
def _log_gamma(x: float) -> float:
    """By Stirling's series where that is good to 0.003, at a third of the library's cost."""
    return (x - 0.5) * np.log(x) - x + 0.9189385 + 1 / (12 * x) if x >= 1 else math.lgamma(x)


@step
def _union(rule: Criterion, one: Floats, other: Floats) -> float:
    total = 0.0
    for j in range(len(rule.categorical_weight)):
        rows = column = strength = 0.0
        for slot in range(rule.offsets[j], rule.offsets[j + 1]):
            count = one[1 + slot] + other[1 + slot]
            rows, strength = rows + count, strength + rule.prior[slot]
            if count > 0 and rule.evidence:
                column += _log_gamma(count + rule.prior[slot]) - rule.log_gamma[slot]
            elif count > 0:
                column += _xlogx(count)
        if rows > 0:
            column -= (
                _log_gamma(rows + strength) - _log_gamma(strength)
                if rule.evidence
                else _xlogx(rows)
            )
        total += rule.categorical_weight[j] * column
    numeric = len(rule.numeric_weight)
    for j in range(numeric):
        at = rule.offsets[-1] + 1 + j
        seen, sums = one[at] + other[at], one[at + numeric] + other[at + numeric]
        if seen > 0:
            squares = max(one[at + 2 * numeric] + other[at + 2 * numeric] - sums * sums / seen, 0)
            if not rule.ward:
                variance = max((squares + rule.variance[j]) / (seen + 1), rule.floor[j])
                squares = squares / variance + seen * np.log(variance)
            total -= rule.numeric_weight[j] * squares / 2
    if rule.evidence:
        weight = one[0] + other[0]
        total += _xlogx(weight) - (numeric + 0.5) * np.log(1 + weight)
    return total


@kernel
def _unions(rule: Criterion, sums: Floats, group: Floats, others: Ints, values: Floats) -> None:
    for index in range(len(others)):
        values[index] = _union(rule, group, sums[others[index]])
