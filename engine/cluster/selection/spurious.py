"""Clusters that exist only because of the way that rows fell into leaves.

There are two kinds. Where modes are a poor guide, as with sparse flags, some leaves hold rows of
several segments, and together look like a segment between them: a blend. And the outliers of all
segments get leaves of their own, which together look like a small segment: leftovers.
"""

import numpy as np
from scipy.special import xlogy

from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.selection.distinct import CHANCE
from tallytree.runtime.arrays import Floats, Ints, Mask, ratio

SMALL = 0.005
"""The share of the rows below which a cluster can be leftovers."""

TINY = 0.001
"""Below this share a cluster is a leaf or two, whose rows were picked for being alike. That alone
can gain as much as their labels cost, n * log(N / n), so it has to gain twice that."""


def spurious_clusters(family: LatentClasses, group: Ints, k: int) -> Mask:
    """Which of k clusters are empty, leftovers or blends. The family must ignore their sizes."""
    problem = family.problem
    sums = problem.sums(group, k)
    sizes, whole = sums[:, 0], sums.sum(axis=0, keepdims=True)
    gain = sums.T * (family.estimate(sums).coefficients() - family.estimate(whole).coefficients())
    # Independent columns would give a small segment's rows about as often as they occur.
    label_cost = -xlogy(sizes, sizes / sizes.sum())
    common = gain.sum(axis=0) < np.where(
        sizes < TINY * sizes.sum(), 2 * label_cost + CHANCE, label_cost
    )
    real = (sizes > 0) & ~(common & (sizes < SMALL * sizes.sum()) & (sizes < sizes.max()))
    for segment in np.argsort(sizes) if problem.n_slots else ():
        if real[segment] and real.sum() > 2:
            real[segment] = False
            real[segment] = not _is_blend(family, group == segment, sums[real])
    return np.asarray(~real)


def _is_blend(family: LatentClasses, members: Mask, others: Floats) -> bool:
    """Whether some leaves are each about what rows drawn from the other segments would give.

    What they lose under the best such blend must be less than their labels cost, and a
    small part of their own entropy, which leaves of equal rows do not have.
    """
    problem, rows = family.problem, others / others[:, :1]
    own = problem.sums(members.astype(np.int64), 2)[1:]
    counts, shares = problem.split(own).counts[0], problem.split(rows).counts
    blend = np.full(len(rows), 1 / len(rows))
    for _ in range(30):
        blend *= shares @ ratio(counts, blend @ shares)
        blend = ratio(blend, blend.sum())
    size = own[0, 0]
    blended = own @ family.estimate(size * blend[None] @ rows).coefficients()
    lost = family.alone[members].sum() - blended.sum()
    label_cost = size * np.log(problem.weight.sum() / size)
    return bool(lost < min(label_cost, family.entropies[members].sum() / 4))
