"""Which candidates are rare groups, in which order, and which are variants of one oddity."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from tallytree.cluster.methods.rare.components import GROUP_NOISE, LEAST_GAIN, Components, scores
from tallytree.cluster.scorer import Scorer
from tallytree.runtime.arrays import Floats, Ints, Mask, ratio

KIN = 0.5
"""A variant has at least this share of its group's gain, since a weaker one would swamp the group.
And the group explains the variant's rows with a loss of at most this share."""

_SAME_ODDITY = 0.35
"""The share of what makes them unusual that two variants have in common."""

_VARIANTS = 8
"""The most components of one group."""

_ONE_ODDITY, _OF_ONE_ODDITY = 0.7, 3
"""Groups that are not otherwise alike have one oddity from this share on; so many are listed."""

_MARGIN = 0.25
"""The share of a group's gain that a row must have in order to join it."""


@dataclass(frozen=True)
class Limits:
    top: int
    least: float
    most: float
    """The sizes of a group, in the units of `Problem.weight`."""

    def allow(self, rows: Floats) -> Mask:
        return (rows >= self.least) & (rows <= self.most)


class Candidates(NamedTuple):
    sums: Floats
    usual: Floats
    """What their rows score as ordinary rows."""

    gains: Floats
    """Nats a row from being a group."""

    @staticmethod
    def of(
        family: Components, sums: Floats, usual: Floats, own: Floats | None = None
    ) -> "Candidates":
        """A group is charged what the best of all possible groups would gain by chance: as much as
        one ordinary row costs to describe, a nat for each row, and half a nat for each value."""
        problem, rows = family.problem, sums[:, 0]
        if own is None:
            own = scores(problem, sums, family.noisy(sums, 1 / (1 + rows))).diagonal()
        held = (problem.split(sums).counts > 0) @ problem.slot_weight
        gain = ratio(own - usual, rows)
        chance = (
            np.maximum(gain, 0) + np.log1p(ratio(problem.total.weight[0], rows)) + rows + held / 2
        )
        return Candidates(sums, usual, gain - ratio(chance, rows))

    def take(self, chosen: Ints) -> "Candidates":
        return Candidates._make(array[chosen] for array in self)

    def joined(self, other: "Candidates") -> "Candidates":
        return Candidates._make(np.concatenate(pair) for pair in zip(self, other, strict=True))


def ranked(
    family: Components, ordinary: Scorer, candidates: Candidates, limits: Limits
) -> tuple[Scorer, Ints, Floats]:
    """The ordinary components followed by the groups', the group of each, and each group's gain."""
    order, rows = np.argsort(-candidates.gains, kind="stable"), candidates.sums[:, 0]
    fits = (candidates.gains >= LEAST_GAIN) & limits.allow(rows)
    sums, usual, gains = candidates.take(order[fits[order]])
    groups = family.noisy(sums, GROUP_NOISE)
    affinity = (scores(family.problem, sums, groups) - usual[:, None]) / sums[:, :1]
    oddity = _oddities(family, ordinary, sums)

    chosen, owner, leaders = list[int](), list[int](), list[int]()
    for candidate in range(len(sums)):
        if (affinity[candidate, chosen] > 0).any():
            continue
        shared = np.minimum(oddity[candidate], oddity[leaders]).sum(axis=1)
        shared = ratio(shared, np.maximum(oddity[candidate].sum(), oddity[leaders].sum(axis=1)))
        same = np.count_nonzero(shared >= _ONE_ODDITY)
        alike = affinity[candidate, leaders] > -KIN * gains[leaders]
        shared *= alike & (gains[candidate] >= KIN * gains[leaders])
        if shared.max(initial=0) >= _SAME_ODDITY:
            group = int(shared.argmax())
            held = sums[[c for c, g in zip(chosen, owner, strict=True) if g == group], 0]
            if len(held) == _VARIANTS or held.sum() + sums[candidate, 0] > limits.most:
                continue
        elif (group := len(leaders)) < limits.top and same < _OF_ONE_ODDITY:
            leaders.append(candidate)
        else:
            continue
        chosen.append(candidate)
        owner.append(group)
    owners = np.array([*[-1] * len(ordinary), *owner], np.int64)
    groups = with_margin(groups, gains).take(np.array(chosen, np.int64))
    return ordinary.joined(groups), owners, gains[leaders]


def with_margin(groups: Scorer, gains: Floats) -> Scorer:
    """So that a row must be clearly unusual to join a group.

    Ordinary rows outnumber a group so greatly that it would otherwise fill with their near misses.
    """
    return replace(groups, bias=groups.bias - _MARGIN * np.maximum(gains, 0))


def _oddities(family: Components, ordinary: Scorer, sums: Floats) -> Floats:
    """For each candidate: by how many nats each value, and each number's high or low side, is more
    surprising than is usual in the ordinary segment that is closest to it."""
    problem, parts = family.problem, family.problem.split(sums)
    closest = scores(problem, sums, ordinary).argmax(axis=1)
    surprise = -ordinary.table.T / problem.slot_weight
    usual = problem.by_column(entr(np.exp(-surprise)))[:, problem.column]
    excess = np.maximum(surprise - usual, 0)[closest] * problem.slot_weight
    gap = problem.means(parts) - ordinary.centre.T[closest]
    far = np.clip(
        ordinary.half_precision.T[closest] * gap**2 - problem.numeric_weight / 2,
        0,
        -ordinary.floor * problem.numeric_weight,
    )
    return np.hstack(
        [parts.counts / parts.weight[:, None] * excess, far * (gap > 0), far * (gap < 0)]
    )
