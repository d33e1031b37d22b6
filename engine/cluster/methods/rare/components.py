"""The two kinds of component, and what leaves score under them.

Both allow for odd cells: a category has a little of its share in the whole table, and a number's
score has a floor. Otherwise one odd cell would expel a row from its group, or push an ordinary row
into one.
"""

from dataclasses import dataclass, replace

import numpy as np

from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.problem import Problem
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.seeding import Random, seeded
from tallytree.leaves.stats import membership
from tallytree.runtime.arrays import Floats, ratio
from tallytree.runtime.simd import SCORES

LEAST_GAIN = 3.0
"""Nats a row, after the charges for chance: a group has at least 20 times the expected rows."""

FLOOR = -6.0
"""The least log-density of a number, in scaled units."""

ORDINARY_NOISE, GROUP_NOISE = 0.01, 0.1
"""The share of a component's categories that are taken to be drawn from the whole table."""

_SEGMENTS = 2 * SCORES


@dataclass(frozen=True)
class Components(LatentClasses):
    """Latent classes whose numbers can be as narrow as the column's values are fine."""

    uses_order = False

    def noisy(self, sums: Floats, noise: float | Floats) -> Scorer:
        problem, sums = self.problem, sums.copy()
        parts, total = problem.split(sums), problem.total
        overall = parts.weight[:, None] * total.counts / total.weight[0]
        parts.counts[:] += np.reshape(noise, (-1, 1)) * (overall - parts.counts)
        scorer = self.estimate(sums)
        return replace(
            scorer,
            log_normalizer=scorer.log_normalizer + scorer.half_precision * self.jitter[:, None],
            floor=FLOOR,
        )

    @property
    def jitter(self) -> Floats:
        """A Gaussian of this variance is about as wide as the steps between a column's values."""
        ties = self.problem.leaves.layout.scale.ties
        return np.asarray(
            np.clip(2 * ties**2, 1e-4, 0.02) * self.problem.jitter / np.maximum(ties, 1e-6)
        )

    def variances(self, seen: Floats, squares: Floats) -> Floats:
        prior = np.where(seen > 0, 0.0, self.problem.variance)
        return np.asarray(ratio(squares, seen) + prior + self.jitter)


def background(problem: Problem, least: float, rng: Random) -> Floats:
    """The statistics of the ordinary rows: segments of at least `least` rows, and a little of the
    whole table for the rows that fit none."""
    family, everyone = LatentClasses(problem), np.arange(len(problem.weight))
    group = seeded(problem, everyone, _SEGMENTS, rng)
    for _ in range(2):
        group = family.converge(problem.sums(group, group.max() + 1), 6, 1e-4).group
        sums = problem.sums(group, group.max() + 1)
        # A segment that the seeds missed shows in heavy leaves that are badly explained.
        loss = family.alone - scores(problem, problem.sufficient, family.estimate(sums)).max(axis=1)
        group[np.argsort(-loss)[: SCORES // 2]] = len(sums) + np.arange(min(SCORES // 2, len(loss)))
        group = np.unique(group, return_inverse=True)[1]
    group = family.converge(problem.sums(group, group.max() + 1), 6, 1e-4).group
    sums = problem.sums(group, group.max() + 1)
    whole = ORDINARY_NOISE * sums.sum(axis=0)
    large, small = sums[sums[:, 0] > least], sums[(sums[:, 0] <= least) & (sums[:, 0] > 0)]
    if len(large) and len(small):
        # A small piece that the search cut off a segment goes back, or it would seem unusual.
        home = scores(problem, small, family.estimate(large + whole / len(large))).argmax(axis=1)
        mended = family.estimate(large + membership(home, len(large)) @ small)
        own = scores(problem, small, family.estimate(small)).diagonal()
        usual = own - scores(problem, small, mended).max(axis=1) < LEAST_GAIN * small[:, 0]
        large = large + membership(home[usual], len(large)) @ small[usual]
    return np.vstack([large, whole])


def scores(problem: Problem, lines: Floats, scorer: Scorer) -> Floats:
    """Of shape (lines, components), for sufficient statistics that may be sparse.

    The floor is applied to a line's mean score, since its single rows are not known.
    """
    first = 1 + problem.n_slots
    total: Floats = lines[:, :first] @ np.vstack([scorer.bias, scorer.table])
    numeric = lines[:, first:]
    numeric = numeric if isinstance(numeric, np.ndarray) else numeric.toarray()
    seen, sums, squares = np.split(numeric[:, :, None], 3, axis=1)
    for j, centre in enumerate(scorer.centre):
        deviations = np.maximum(squares[:, j] - 2 * centre * sums[:, j] + seen[:, j] * centre**2, 0)
        own = seen[:, j] * scorer.log_normalizer[j] - scorer.half_precision[j] * deviations
        total += np.maximum(own, seen[:, j] * np.nan_to_num(scorer.floor, neginf=-1e200))
    return total
