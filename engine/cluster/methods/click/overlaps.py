"""Merging: boxes that have enough rows in common become one cluster.

The authors mine all maximal sets of such boxes, which takes exponential time, and then pick sets
by coverage. This grows one maximal set at a time, from the free box that covers most, and tries
the others in the order of their overlap with it.
"""

import numpy as np

from tallytree.cluster.methods.click.counts import SupportCounter
from tallytree.cluster.methods.click.effort import Effort
from tallytree.runtime.arrays import Floats, Ints, Mask


def merged(
    counts: SupportCounter, boxes: Mask, support: Floats, common: float, effort: Effort
) -> Ints:
    """Each box's cluster. At least `common` rows lie in all the boxes of a cluster at once."""
    leader = np.arange(len(boxes))
    waiting = _largest(support, common)
    if len(waiting) < 2:
        return leader
    if (table := counts.table_for(boxes[waiting])) is None:
        raise effort.explosion("different rows in memory")
    while len(waiting):
        first, waiting = waiting[0], waiting[1:]
        core = boxes[first]
        overlap = table.supports(boxes[waiting] & core, effort)
        for box in waiting[_largest(overlap, common)]:
            if table.supports(boxes[box, None] & core, effort)[0] >= common:
                leader[box], core = first, core & boxes[box]
        waiting = waiting[leader[waiting] == waiting]
    return np.unique(leader, return_inverse=True)[1]


def _largest(values: Floats, least: float) -> Ints:
    return np.argsort(-values, kind="stable")[: np.count_nonzero(values >= least)]
