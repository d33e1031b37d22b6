"""Choosing the number of segments.

Each k is scored by its evidence: the log-likelihood of the rows and their labels, with the
parameters integrated out (the integrated classification likelihood). Where segments are distinct,
the evidence peaks at their number. On real tables it goes on rising, because no segment's columns
are quite independent; then k is the knee, after which more segments add little.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tallytree.cluster.agglomerate import Criterion, agglomerate, criterion, partition_score
from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.problem import Options, Problem
from tallytree.cluster.search import FINE_GROUPS
from tallytree.cluster.seeding import fine_groups
from tallytree.cluster.selection.spurious import count_spurious
from tallytree.runtime.arrays import Floats, Ints, sums_by

MAX_K = 30

_RUNS = 2
_NARROW = 80
"""Values in all columns together."""


@dataclass(frozen=True)
class Choice:
    k: int
    reason: str
    evidence: Floats
    """For k = 1, 2 and so on: nats a row more than for k = 1; NaN where none was found."""

    smallest: Floats
    """For each k, the smallest segment's share of the rows."""


class _BestByK(NamedTuple):
    """The best partition met for each k from 1."""

    evidence: Floats
    smallest: Floats  # 0 where none was met
    groups: dict[int, Ints]


def choose_k(problem: Problem, options: Options, max_k: int = MAX_K) -> Choice:
    # Looking well past the limit tells a true peak from a curve that is still rising.
    reach, rule = min(2 * max_k, problem.distinct), criterion(problem, ward=False, evidence=True)
    _ = problem.points
    rngs = np.random.default_rng(options.seed).spawn(_RUNS)
    runs = options.thread_pool.map(lambda rng: _descend(problem, rule, reach, options, rng), rngs)
    scores = np.array([run[:2] for run in runs])
    better = scores[:, 0].argmax(axis=0)
    evidence, smallest = scores[better, :, np.arange(reach)].T
    evidence = np.where(smallest > 0, (evidence - evidence[0]) / problem.weight.sum(), np.nan)
    peak = int(np.nanargmax(evidence)) + 1
    group = runs[better[peak - 1]].groups[peak]
    spurious, clear = count_spurious(LatentClasses(problem, shared=False), rule, group)
    k, reason = peak - spurious, f"the evidence peaks at {peak} segments"
    if k == 1:
        reason = "no split into segments explains the rows clearly better than one segment does"
    elif k > max_k or (k > max_k * 2 // 3 and not clear):
        k = _knee(np.nan_to_num(evidence[:max_k], nan=-np.inf))
        reason = f"the evidence goes on rising, but slowly after {k} segments"
    elif spurious:
        reason += f", of which only {k} stand apart"
    groups = [runs[run].groups.get(size) for size, run in enumerate(better[:k], 1)]
    if (fewer := _fewest_that_fit(problem, groups)) < k:
        k, reason = fewer, f"more than {fewer} overlapping segments explain the rows no better"
    return Choice(k, reason, evidence[:max_k], smallest[:max_k])


def _fewest_that_fit(problem: Problem, groups: list[Ints | None]) -> int:
    """The least k whose mixture is as likely as the last one's, given a start for each.

    The evidence charges for doubt about the labels. Where the columns are too few to settle a
    row's segment, it therefore prefers a segment for each common kind of row.
    """
    if problem.leaves.layout.numeric or problem.n_slots > _NARROW or groups[-1] is None:
        return len(groups)
    family = LatentClasses(problem)

    def likelihood(group: Ints, k: int) -> float:
        return family.converge(problem.sums(group, k), 300, 1e-7).objective

    last = likelihood(groups[-1], len(groups))
    for k, group in enumerate(groups[:-1], 1):
        # A segment's parameters gain half a nat each by chance.
        slack = (len(groups) - k) * problem.n_slots / 2 + 1e-4 * family.stake(last)
        if group is not None and likelihood(group, k) + slack >= last:
            return k
    return len(groups)


def _knee(curve: Floats) -> int:
    """The k that lies farthest above the straight line from k = 1 to the curve's top."""
    k = int((curve - np.linspace(0, curve.max(), len(curve))).argmax()) + 1
    return k if k > 1 else int(curve.argmax()) + 1


def _descend(
    problem: Problem, rule: Criterion, reach: int, options: Options, rng: np.random.Generator
) -> _BestByK:
    """One run of merges, from many fine groups down to one."""
    family, found = LatentClasses(problem), _BestByK(np.full(reach, -1e300), np.zeros(reach), {})

    def note(evidence: float, sizes: Floats, group: Ints) -> None:
        if (k := len(sizes)) <= reach and evidence > found.evidence[k - 1]:
            found.evidence[k - 1], found.smallest[k - 1] = evidence, sizes.min() / sizes.sum()
            found.groups[k] = group

    group: Ints = fine_groups(problem, max(FINE_GROUPS, 2 * reach), rng)
    while True:
        k = int(group.max()) + 1
        sums = problem.sums(group, k)
        evidence, sizes = partition_score(rule, sums), sums[:, 0]
        if k <= reach and sizes.min() < options.min_size:
            sums = np.delete(sums, sizes.argmin(), axis=0)
        else:
            note(evidence, sizes, group)
            if k == 1:
                return found
            path = agglomerate(rule, sums, k // 2 if k > reach else k - max(1, k // 6))
            for merges, lost in enumerate(np.cumsum(path.losses), 1):
                home = path.cut(k - merges)
                if (merged := sums_by(home, sizes)).min() >= options.min_size:
                    note(evidence - lost, merged, home[group])
            sums = problem.sums(home[group], len(merged))
        # Merges are greedy, so between rounds of them the leaves may change sides.
        group = np.unique(family.converge(sums, rounds=3).group, return_inverse=True)[1]
