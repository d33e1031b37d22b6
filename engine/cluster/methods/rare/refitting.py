"""Fitting rare groups to their own rows, which are few enough to hold."""

import numpy as np

from tallytree.birch.features import SCALED_MEAN, SEEN
from tallytree.cluster.methods.rare.components import GROUP_NOISE, Components, scores
from tallytree.cluster.methods.rare.ranking import KIN, Candidates, with_margin
from tallytree.cluster.problem import Problem
from tallytree.cluster.scorer import Scorer
from tallytree.leaves.stats import membership
from tallytree.runtime.arrays import Floats, Ints, sums_by

_ROUNDS = 3
_FEWEST = 3


def refitted(
    rows: Problem, scorer: Scorer, owner: Ints, first_gains: Floats
) -> tuple[Scorer, Ints, Floats, Floats]:
    """`rows` are those in or near the groups. Gives the scorer, its components' owners, and each
    group's rows and gain. The ordinary components stay as they are."""
    family, moments, count = Components(rows), rows.leaves.stats.moments, int(owner.max()) + 1
    ordinary = scorer.take(np.flatnonzero(owner < 0))
    groups, owner = scorer.take(np.flatnonzero(owner >= 0)), owner[owner >= 0]
    usual = scores(rows, rows.sufficient, ordinary).max(axis=1)
    for _ in range(_ROUNDS):
        every = np.column_stack([usual, scores(rows, rows.sufficient, groups)])
        best = every.argmax(axis=1)
        sums = rows.sums(best, len(groups) + 1)[1:]
        own, before = (sums_by(best, s, len(groups) + 1)[1:] for s in (every.max(axis=1), usual))
        own += sums[:, 0] * (np.log((sums[:, 0] + 1e-9) / rows.total.weight[0]) - groups.bias)
        gains = Candidates.of(family, sums, before, own).gains
        # A number that scores the floor is an odd cell, and no part of the group's bell.
        inside = np.flatnonzero(best)
        z, component = moments[inside, :, SCALED_MEAN], best[inside] - 1
        fall = groups.half_precision.T[component] * (z - groups.centre.T[component]) ** 2
        seen = moments[inside, :, SEEN] * rows.unit
        seen = seen * (
            groups.log_normalizer.T[component] - fall > groups.floor * rows.numeric_weight
        )
        trimmed = sums.copy()
        parts = rows.split(trimmed)
        for part, power in ((parts.seen, 0), (parts.sums, 1), (parts.squares, 2)):
            part[:] = membership(component, len(groups)) @ (seen * z**power)
        lead = np.zeros(count)
        np.maximum.at(lead, owner, gains)
        kept = (sums[:, 0] >= _FEWEST) & (gains >= KIN * lead[owner])
        # If the margin fell with the gain, each stray row would let in more.
        margin = np.maximum(gains, first_gains[owner])[kept]
        groups = with_margin(family.noisy(trimmed[kept], GROUP_NOISE), margin)
        owner = owner[kept]
    owners = np.append(np.full(len(ordinary), -1), owner)
    return ordinary.joined(groups), owners, sums_by(owner, sums[kept, 0], count), lead
