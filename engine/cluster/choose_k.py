"""Choosing the number of segments.

Each k is scored by its evidence: the log-likelihood of the rows and their labels, with the
parameters integrated out (the integrated classification likelihood). Where segments are distinct,
the evidence peaks at their number. On real tables it goes on rising, because no segment's columns
are quite independent; then k is the knee, after which more segments add little.
"""

from dataclasses import dataclass

import numpy as np

from tallytree.arrays import Floats, Ints
from tallytree.cluster.agglomerate import agglomerate, criterion, worth
from tallytree.cluster.mixture import Mixture
from tallytree.cluster.problem import Options, Problem
from tallytree.cluster.search import FINE_GROUPS
from tallytree.cluster.seeding import fine_groups

MAX_K = 30

_RUNS = 2


@dataclass(frozen=True)
class Choice:
    k: int
    reason: str
    evidence: Floats
    """For k = 1, 2 and so on: nats a row more than for k = 1; NaN where none was found."""

    smallest: Floats
    """For each k, the smallest segment's share of the rows."""


def choose_k(problem: Problem, options: Options, max_k: int = MAX_K) -> Choice:
    # Looking well past the limit tells a true peak from a curve that is still rising.
    reach = min(2 * max_k, problem.distinct)
    _ = problem.points
    rngs = np.random.default_rng(options.seed).spawn(_RUNS)
    runs = np.array(options.team.map(lambda rng: _descend(problem, reach, options, rng), rngs))
    evidence, smallest = runs[runs[:, 0].argmax(axis=0), :, np.arange(reach)].T
    reached = smallest > 0
    evidence = np.where(reached, (evidence - evidence[0]) / problem.weight.sum(), np.nan)
    allowed = np.where(reached, evidence, -np.inf)
    peak = int(allowed.argmax()) + 1
    if peak == 1:
        k, reason = 1, "no split into segments explains the rows better than one segment does"
    elif peak <= max_k:
        k, reason = peak, f"the evidence peaks at {peak} segments"
    else:
        chord = np.linspace(0, allowed[:max_k].max(), max_k)
        k = int((allowed[:max_k] - chord).argmax()) + 1
        k = k if k > 1 else int(allowed[:max_k].argmax()) + 1
        reason = f"the evidence rises past {max_k} segments, but slowly after {k}"
    return Choice(k, reason, evidence[:max_k], smallest[:max_k])


def _descend(problem: Problem, reach: int, options: Options, rng: np.random.Generator) -> Floats:
    """The evidence and the smallest share for k = 1 to `reach`, from one run of merges."""
    rule, family = criterion(problem, ward=False, evidence=True), Mixture(problem)
    found = np.stack([np.full(reach, -1e300), np.zeros(reach)])

    def note(evidence: float, sizes: Floats) -> None:
        if len(sizes) <= reach and evidence > found[0, len(sizes) - 1]:
            found[:, len(sizes) - 1] = evidence, sizes.min() / sizes.sum()

    group: Ints = fine_groups(problem, max(FINE_GROUPS, 2 * reach), rng)
    while True:
        k = int(group.max()) + 1
        sums = problem.sums(group, k)
        evidence, sizes = worth(rule, sums), sums[:, 0]
        if k <= reach and sizes.min() < options.min_size:
            sums = np.delete(sums, sizes.argmin(), axis=0)
        else:
            note(evidence, sizes)
            if k == 1:
                return found
            path = agglomerate(rule, sums, k // 2 if k > reach else k - max(1, k // 6))
            for merges, lost in enumerate(np.cumsum(path.losses), 1):
                home = path.cut(k - merges)
                if (merged := np.bincount(home, sizes)).min() >= options.min_size:
                    note(evidence - lost, merged)
            sums = problem.sums(home[group], len(merged))
        # Merges are greedy, so between rounds of them the leaves may change sides.
        group = np.unique(family.converge(sums, rounds=3).group, return_inverse=True)[1]
