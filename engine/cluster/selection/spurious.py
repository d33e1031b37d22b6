"""Which segments of a partition owe their evidence to the way that rows fell into leaves.

Leaves hold rows chosen for being alike, so some regroupings of them gain a little by chance. And
where modes are a poor guide, as with sparse flags, a leaf can hold rows of many segments.
The functions here take a mixture that ignores the segments' sizes.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from tallytree.cluster.agglomerate import Criterion, agglomerate
from tallytree.cluster.family import Family
from tallytree.runtime.arrays import Floats, Ints, Mask, ratio

SMALL = 0.005
"""The share of the rows below which a segment can be leftovers: outliers of all the others."""

TINY = 0.001
"""Below this share a segment is a leaf or two, whose rows were picked for being alike. That alone
can earn what naming it costs, so it has to earn that twice."""

CHANCE = 10.0
FAINT, CLEAR = 0.1, 1.0
"""A split is faint if it gains under CHANCE nats plus FAINT for each row of its smaller side."""


class SpuriousCount(NamedTuple):
    spurious: int
    """How many of the segments are spurious, or apart from another only faintly."""

    clear: bool
    """Whether all the rest stand clearly apart."""


def spurious_clusters(family: Family, group: Ints, k: int) -> Mask:
    """Which of k segments are empty, leftovers, or blends of the others."""
    problem = family.problem
    sums = problem.sums(group, k)
    sizes, whole = sums[:, 0], sums.sum(axis=0, keepdims=True)
    gain = sums.T * (family.estimate(sums).coefficients() - family.estimate(whole).coefficients())
    # Independent columns would give a small segment's rows about as often as they occur.
    naming = -xlogy(sizes, sizes / sizes.sum())
    common = gain.sum(axis=0) < np.where(sizes < TINY * sizes.sum(), 2 * naming + CHANCE, naming)
    real = (sizes > 0) & ~(common & (sizes < SMALL * sizes.sum()) & (sizes < sizes.max()))
    for segment in np.argsort(sizes) if problem.n_slots else ():
        if real[segment] and real.sum() > 2:
            real[segment] = False
            real[segment] = not _is_blend(family, group == segment, sums[real])
    return np.asarray(~real)


def count_spurious(family: Family, rule: Criterion, group: Ints) -> SpuriousCount:
    real = ~spurious_clusters(family, group, int(group.max()) + 1)
    sums = family.problem.sums(group, len(real))
    path, sizes = agglomerate(rule, sums[real]), sums[real, 0]
    gains = np.empty(len(path.losses))
    for merge, (kept, gone) in enumerate(path.pairs):
        gains[merge] = (path.losses[merge] - CHANCE) / min(sizes[kept], sizes[gone])
        sizes[kept] += sizes[gone]
    faint = gains < FAINT
    return SpuriousCount(int((~real).sum() + faint.sum()), bool((gains[~faint] >= CLEAR).all()))


def _is_blend(family: Family, members: Mask, others: Floats) -> bool:
    """Whether some leaves are each about what rows drawn from the other segments would give.

    What they lose under the best such blend must be less than naming their segment costs, and a
    small part of their own entropy, which leaves of equal rows do not have.
    """
    problem, leaves = family.problem, family.problem.sufficient[members]
    own, rows = leaves.sum(axis=0, keepdims=True), others / others[:, :1]
    counts, shares = problem.split(own).counts[0], problem.split(rows).counts
    blend = np.full(len(rows), 1 / len(rows))
    for _ in range(30):
        blend *= shares @ ratio(counts, blend @ shares)
        blend = ratio(blend, blend.sum())
    size = own[0, 0]
    blended = own @ family.estimate(size * blend[None] @ rows).coefficients()
    lost = family.alone[members].sum() - blended.sum()
    held = problem.split(leaves).counts
    entropy = -xlogy(held, ratio(held, problem.by_column(held)[:, problem.column]))
    naming = size * np.log(problem.weight.sum() / size)
    return bool(lost < min(naming, (entropy @ problem.slot_weight).sum() / 4))
