"""Finding rare groups among the leaves and the recurring rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tallytree.cluster.methods.rare.components import (
    GROUP_NOISE,
    LEAST_GAIN,
    ORDINARY_NOISE,
    Components,
    background,
    scores,
)
from tallytree.cluster.methods.rare.ranking import Candidates, Limits, ranked
from tallytree.cluster.problem import Fit, Options, Problem
from tallytree.cluster.scorer import Scorer
from tallytree.errors import require
from tallytree.runtime.arrays import Floats, Ints

_ROUNDS, _SEEDS = 8, 64
"""Groups grow from so many leaves a round. Later rounds skip the leaves that groups have taken."""


@dataclass(frozen=True)
class Rarity:
    gains: Floats
    """For each group, the log of its rows over those that the ordinary segments expect."""

    limits: Limits

    def check(self, problem: Problem, owner: Ints) -> None:
        require(
            all(0 <= value < np.inf for value in vars(self.limits).values()), "limits are sizes"
        )
        whole = self.gains.shape == (owner.max() + 1,) and np.isfinite(self.gains).all()
        require(whole, "groups have a gain")


def fit(problem: Problem, k: None, options: Options, limits: Limits, recurring: Problem) -> Fit:
    """`recurring` has a leaf for the copies of each recurring row."""
    family = Components(problem)
    segments = background(problem, limits.most, np.random.default_rng(options.seed))
    ordinary = family.noisy(segments, ORDINARY_NOISE)
    candidates = _grown(family, ordinary, limits)
    lines = recurring.sufficient[np.flatnonzero(recurring.weight >= limits.least)].toarray()
    copies = Candidates.of(family, lines, scores(problem, lines, ordinary).max(axis=1))
    best = np.argsort(-copies.gains, kind="stable")[: _ROUNDS * _SEEDS]
    candidates = candidates.joined(copies.take(best))
    scorer, owner, gains = ranked(family, ordinary, candidates, limits)
    group = owner[scores(problem, problem.sufficient, scorer).argmax(axis=1)]
    return Fit(scorer, owner, group, Rarity(gains, limits))


def _grown(family: Components, ordinary: Scorer, limits: Limits) -> Candidates:
    """From each of the most unusual leaves, a group of those that prefer it to the ordinary."""
    problem = family.problem
    light = np.flatnonzero(problem.weight <= limits.most)
    lines, weight = problem.sufficient[light], problem.weight[light]
    usual = scores(problem, lines, ordinary).max(axis=1)
    # A lone row always gains, by being its own parameters.
    promise = (family.alone[light] - usual) / weight * (weight - 1) / (weight + 1)
    waiting = np.argsort(-promise, kind="stable")[: np.count_nonzero(promise > 0)]
    found = Candidates(np.empty((0, problem.width)), np.empty(0), np.empty(0))
    for _ in range(_ROUNDS):
        seeds, waiting = waiting[:_SEEDS], waiting[_SEEDS:]
        members = sparse.eye_array(len(light), format="csr")[seeds]
        for _ in range(3):
            groups = family.noisy((members @ lines).toarray(), GROUP_NOISE)
            prefer = (scores(problem, lines, groups) > usual[:, None]).T
            distinct = np.unique(np.packbits(prefer, axis=1), axis=0, return_index=True)[1]
            prefer = prefer[np.sort(distinct)]
            members = sparse.csr_array(prefer[prefer @ weight > 1].astype(np.float64))
        grown = Candidates.of(family, (members @ lines).toarray(), members @ usual)
        found, taken = found.joined(grown), (grown.gains >= LEAST_GAIN) @ members
        if not len(waiting := waiting[taken[waiting] == 0]):
            break
    return found
