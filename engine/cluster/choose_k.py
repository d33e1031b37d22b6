"""Choosing the number of segments.

Each k is scored by its evidence: the log-likelihood of the rows and their labels, less a charge
for parameters (the integrated classification likelihood, roughly). Where segments are distinct,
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
    """For k = 1, 2 and so on: nats a row more than for k = 1."""

    smallest: Floats
    """For each k, the smallest segment's share of the rows."""


def choose_k(problem: Problem, options: Options, max_k: int = MAX_K) -> Choice:
    # Looking well past the limit tells a true peak from a curve that is still rising.
    reach = min(2 * max_k, problem.distinct)
    _ = problem.points
    rngs = np.random.default_rng(options.seed).spawn(_RUNS)
    runs = np.array(options.team.map(lambda rng: _descend(problem, reach, options, rng), rngs))
    evidence, smallest = runs[runs[:, 0].argmax(axis=0), :, np.arange(reach)].T
    evidence = (evidence - evidence[0]) / problem.weight.sum()
    allowed = np.where(
        smallest * problem.weight.sum() >= options.min_size * (1 - 1e-9), evidence, -np.inf
    )
    peak = int(allowed.argmax()) + 1
    if peak == 1:
        k, reason = 1, "no split into segments explains the rows better than one segment does"
    elif peak <= max_k:
        k, reason = peak, f"the evidence peaks at {peak} segments"
    else:
        chord = np.linspace(0, evidence[max_k - 1], max_k)
        k = int((allowed[:max_k] - chord).argmax()) + 1
        k = k if k > 1 else int(allowed[:max_k].argmax()) + 1
        reason = f"the evidence rises past {max_k} segments, but slowly after {k}"
    return Choice(k, reason, evidence[:max_k], smallest[:max_k])


def _descend(problem: Problem, reach: int, options: Options, rng: np.random.Generator) -> Floats:
    """The evidence and the smallest share for k = 1 to `reach`, from one run of merges."""
    rule, family = criterion(problem, ward=False, evidence=True), Mixture(problem)
    found = np.stack([np.full(reach, -1e300), np.zeros(reach)])
    group: Ints = fine_groups(problem, max(FINE_GROUPS, 2 * reach), rng)
    k = int(group.max()) + 1
    while True:
        sums = problem.sums(group, k)
        if k <= reach:
            found[:, k - 1] = worth(rule, sums), sums[:, 0].min() / sums[:, 0].sum()
        if k == 1:
            return found
        smallest = int(sums[:, 0].argmin())
        if k <= reach and sums[smallest, 0] < options.min_size:
            sums = np.delete(sums, smallest, axis=0)
        else:
            fewer = max(reach, k * 2 // 3) if k > reach else k - 1
            sums = problem.sums(agglomerate(rule, sums, fewer).cut(fewer)[group], fewer)
        # Leaves move only between segments that stay in use, so that no k is skipped.
        moved = family.converge(sums, rounds=3).group
        used, group = np.unique(moved, return_inverse=True)
        k = len(used)
