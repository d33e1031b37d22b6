"""Clusters that exist only because of the way that rows fell into leaves.

There are three kinds. Where modes are a poor guide, as with sparse flags, some leaves hold rows of
several segments, and together look like a segment between them: a blend. And the outliers of all
segments get leaves of their own, which together look like a small segment: leftovers.
Far out in a skewed number, the few leaves mix segments, and so stand apart from their own:
a tail.
"""

import numpy as np
from scipy.special import entr, rel_entr, xlogy

from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.problem import Problem
from tallytree.cluster.selection.distinct import CHANCE, LEAST_GAIN, Partition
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
            blend = _closest_blend(problem, sums[segment], sums[real])
            parent = int(np.flatnonzero(real)[blend.argmax()])
            mixed = sizes[segment] * (blend / sizes[real]) @ sums[real]
            real[segment] = not (
                _is_blend(family, group == segment, mixed)
                or _is_tail(problem, group, segment, parent, mixed)
            )
    return np.asarray(~real)


def _closest_blend(problem: Problem, own: Floats, others: Floats) -> Floats:
    """The shares in which rows of the other segments would best give a segment's categories."""
    counts, shares = (
        problem.split(own[None]).counts[0],
        problem.split(others).counts / others[:, :1],
    )
    blend = np.full(len(others), 1 / len(others))
    for _ in range(30):
        blend *= shares @ ratio(counts, blend @ shares)
        blend = ratio(blend, blend.sum())
    return blend


def _is_blend(family: LatentClasses, members: Mask, mixed: Floats) -> bool:
    """Whether some leaves are each about what rows drawn from the other segments would give.

    What they lose under those rows' statistics must be less than their labels cost, and half
    of their own entropy, which leaves of equal rows do not have.
    """
    problem = family.problem
    own = problem.sums(members.astype(np.int64), 2)[1]
    lost = family.alone[members].sum() - (own @ family.estimate(mixed[None]).coefficients()).sum()
    label_cost = own[0] * np.log(problem.weight.sum() / own[0])
    return bool(lost < min(label_cost, family.entropies[members].sum() / 2))


def _is_tail(problem: Problem, group: Ints, segment: int, parent: int, mixed: Floats) -> bool:
    """Whether a segment is not distinct from its parent, but for rows of other segments."""
    if not problem.n_numeric or problem.leaves.sampled:
        return False
    pair = np.isin(group, (segment, parent))
    both, side = problem.of_leaves(pair), (group[pair] == segment).astype(np.int64)
    sums = both.sums(side, 2)
    own, blended = problem.split(np.stack([sums[1], mixed])).counts
    categories = (rel_entr(own, blended) - (own > 0) / 2) @ problem.slot_weight
    labels = entr(sums[:, 0]).sum() - entr(sums[:, 0].sum())
    numbers = Partition(both, side).numeric_gains(np.array([[0, 1]]))[0]
    return bool(
        categories + max(numbers - labels, 0) < LEAST_GAIN * sums[1, 0] and numbers > labels / 2
    )
