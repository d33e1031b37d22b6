"""Whether two groups of rows are two segments, or one segment cut in two.

Their evidence is the integrated completed likelihood (ICL; Biernacki, Celeux and Govaert): the
log-likelihood that the rows gain from separate parameters, less the entropy of their labels. A cut
along one column gains at most that entropy, so only a split that unrelated columns agree on, or a
gap in the numbers, has any.

The numbers are scored together, as a Gaussian with a full covariance. Unless the rows thin out
between the two groups, their means and spreads count as one column: any more gain would only be a
better fit of a skewed or slanted blob.
"""

from dataclasses import replace

import numpy as np
from scipy.special import entr

from tallytree.birch.features import SCALED_MEAN, SCALED_SQUARES, SEEN
from tallytree.cluster.agglomerate import Groups, criterion
from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.problem import Problem
from tallytree.encoding.columns import NUMERIC
from tallytree.encoding.groups import CORRELATED
from tallytree.encoding.redundancy import REPEATS
from tallytree.runtime.arrays import Floats, Ints, Mask, ratio

LEAST_GAIN = 0.1
"""Nats for each row of the smaller side. With millions of rows any faint pattern is significant."""

CHANCE = 6.0
"""Nats that the best of many even cuts through a small table can gain by chance. A lopsided cut has
more places to be lucky in, and needs half as much again for each factor of e between its sides."""

VALLEY = 0.6
"""Rows thin out where their density is under this share of that at either group's centre. Two equal
Gaussians reach it 3.6 deviations apart, which is also where their evidence turns positive."""

_RIDGE = 0.02
_RIVALS = 2
_MOST_NUMERIC = 48


class Partition:
    """Groups of leaves, none of them empty."""

    def __init__(self, problem: Problem, group: Ints) -> None:
        self._problem, self._group = problem, group
        self._sums = problem.sums(group, int(group.max()) + 1)
        self.sizes = self._sums[:, 0]

    def closest_pairs(self, least_gain: float = LEAST_GAIN) -> tuple[Ints, Floats]:
        """Each group with the few most like it, from the least distinct pair on; and by how many
        nats each pair's evidence passes what two segments need."""
        problem, count = self._problem, len(self.sizes)
        rule = criterion(problem, ward=False, evidence=True)
        groups, rough = Groups.of(rule, self._sums), np.full((count, count), np.inf)
        for one in range(1, count):
            rough[one, :one] = rough[:one, one] = groups.losses(rule, one, np.arange(one))
        smaller = np.minimum.outer(self.sizes, self.sizes)
        rivals = np.argsort(rough / smaller, axis=1, kind="stable")[:, : min(_RIVALS, count - 1)]
        pairs = np.column_stack([np.repeat(np.arange(count), rivals.shape[1]), rivals.ravel()])
        pairs = np.unique(np.sort(pairs), axis=0)
        categorical = rule._replace(numeric_weight=np.zeros(problem.n_numeric))
        evidence = np.array([groups.losses(categorical, a, np.array([b]))[0] for a, b in pairs])
        if problem.n_numeric and len(pairs):
            evidence += self.numeric_gains(pairs)
        rows = smaller[*pairs.T]
        chance = CHANCE * (1 + np.log(self.sizes[pairs].max(axis=1) / rows) / 2)
        margin = evidence - np.maximum(chance, least_gain * rows)
        order = np.argsort(evidence / rows, kind="stable")
        return pairs[order], margin[order]

    def numeric_gains(self, pairs: Ints) -> Floats:
        problem, parts = self._problem, self._problem.split(self._sums)
        means = problem.means(parts)
        squares = np.maximum(parts.squares - parts.sums * means, 0)
        between = parts.weight @ (means - problem.means(problem.total)) ** 2 / problem.variance
        used = np.argsort(-between, kind="stable")[:_MOST_NUMERIC]
        variance = LatentClasses(problem).variances(parts.seen, squares)[:, used]
        means, diagonal = means[:, used], np.arange(len(used))

        # A missing number counts as its group's mean, with its group's variance.
        moments = problem.leaves.stats.moments[:, used]
        seen = moments[..., SEEN] * problem.unit
        deviations = (moments[..., SCALED_MEAN] - means[self._group]) * (seen > 0)
        order = np.argsort(self._group, kind="stable")
        members = np.split(order, np.cumsum(np.bincount(self._group))[:-1])
        weighted = deviations * np.sqrt(seen)
        covariance = np.array([weighted[own].T @ weighted[own] for own in members])
        covariance /= (self.sizes + len(used))[:, None, None]
        covariance[:, diagonal, diagonal] = variance

        rows = self.sizes[pairs]
        share = rows / rows.sum(axis=1, keepdims=True)
        # A number that one side mostly lacks says nothing, so it is made the same in both.
        known = ratio(parts.seen, parts.weight[:, None])[:, used][pairs]
        both = known.min(axis=1) > known.max(axis=1) / 4
        sides = np.where(
            (both[:, :, None] & both[:, None, :])[:, None], covariance[pairs], np.eye(len(used))
        )
        gap = (means[pairs[:, 1]] - means[pairs[:, 0]]) * np.sqrt(known.min(axis=1)) * both
        # The same ridge on both sides, so that columns which nearly agree gain nothing from it.
        spread = (
            sides[..., diagonal, diagonal].min(axis=1) + share.prod(axis=1)[:, None] * gap**2 / 10
        )
        sides[..., diagonal, diagonal] += _RIDGE * spread[:, None]
        within = np.einsum("ps,psij->pij", share, sides)
        merged = within + share.prod(axis=1)[:, None, None] * gap[:, :, None] * gap[:, None, :]
        apart = (share * np.linalg.slogdet(sides)[1]).sum(axis=1)
        gain, labels = (np.linalg.slogdet(merged)[1] - apart) / 2, entr(share).sum(axis=1)

        unresolved = ratio(moments[..., SCALED_SQUARES], moments[..., SEEN]) + problem.jitter[used]
        free = _unrepeated(np.cov(moments[..., SCALED_MEAN].T, aweights=problem.weight, ddof=0))
        for p in np.flatnonzero(gain > labels):
            direction = np.linalg.solve(within[p], gap[p])  # Fisher's discriminant
            first, second = (members[side] for side in pairs[p])
            leaves, end = np.append(first, second), float(gap[p] @ direction)
            places = deviations[leaves] @ direction + end * (np.arange(len(leaves)) >= len(first))
            narrower = (sides[p] @ direction @ direction).min()
            blur = unresolved[leaves] @ direction**2
            if not (end > 0 and _thin_out(places, blur, problem.weight[leaves], end, narrower)):
                gain[p] = min(gain[p], labels[p] + _unlike(sides[p][:, free][..., free], share[p]))

        own = np.log(merged[:, diagonal, diagonal])
        own -= (share[..., None] * np.log(sides[..., diagonal, diagonal])).sum(axis=1)
        gain += np.minimum(own / 2, labels[:, None]) @ (self._weights()[used] - 1)
        # Each covariance gains half a nat by chance; the rest is charged already.
        chance = len(used) * np.minimum(len(used) - 1, rows.min(axis=1)) / 4
        return np.asarray(rows.sum(axis=1) * np.maximum(gain, 0) - chance)

    def _weights(self) -> Floats:
        """The covariance deals with correlated numbers, not with a category that repeats one."""
        plan = self._problem.leaves.layout.plan
        groups = tuple(group for group in plan.groups if group.kind != CORRELATED)
        return replace(plan, groups=groups).weights(NUMERIC, discount=True)


def _unrepeated(covariance: Floats) -> Mask:
    """The columns that no earlier one repeats."""
    covariance = np.atleast_2d(covariance)
    squared = ratio(covariance**2, np.outer(covariance.diagonal(), covariance.diagonal()))
    return np.asarray(~(np.tril(squared, -1) >= REPEATS).any(axis=1))


def _unlike(covariances: Floats, share: Floats) -> float:
    """The nats a row that two groups gain from having correlations of their own."""
    spreads = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    correlations = covariances / spreads[:, :, None] / spreads[:, None, :]
    common = np.tensordot(share, correlations, 1)
    return float(np.linalg.slogdet(common)[1] - share @ np.linalg.slogdet(correlations)[1]) / 2


def _thin_out(places: Floats, blur: Floats, weight: Floats, end: float, variance: float) -> bool:
    """Whether leaves on a line have a valley between 0 and `end`, deeper than chance would dig.

    Each leaf is a Gaussian of variance `blur`, smoothed with a quarter of a group's `variance`.
    """
    width = blur + variance / 4
    grid = np.linspace(0, end, 13)[:, None]
    near = np.exp(-np.minimum((grid - places) ** 2 / width / 2, 50))
    rows = near @ (weight * np.sqrt(variance / 4 / width))
    peak, valley = min(rows[:3].max(), rows[-3:].max()), rows[1:-1].min()
    return bool(valley < VALLEY * peak and peak - valley > np.sqrt(peak + valley))
