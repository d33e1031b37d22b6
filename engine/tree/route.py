"""Routing a block of rows through a frozen tree, which any number of threads can do at once."""

from typing import NamedTuple

import numpy as np

from tallytree.arrays import Ints
from tallytree.jit import kernel
from tallytree.tree.entries import Points
from tallytree.tree.lanes import Lanes, nearest
from tallytree.tree.nodes import Nodes, descend, search

MISS = -1


class Nursery(NamedTuple):
    """The newest leaves, which the inner entries do not yet lead to, so every row visits them."""

    leaves: Ints
    lanes: Lanes


@kernel
def route(
    nodes: Nodes,
    nursery: Nursery,
    threshold: float,
    points: Points,
    leaf: Ints,
    start: int,
    stop: int,
) -> int:
    """Give each row a leaf within the threshold, or MISS. Counts the rows that descent misled.

    Descent cannot find a rare segment's leaf under inner entries that stand for common rows. So
    a row that ends up far away is compared with every leaf before it counts as a miss.
    """
    misled = 0
    for row in range(start, stop):
        seat, distance = descend(nodes, points, row)
        found = nodes.child[seat]
        seat, to_newest = nearest(nursery.lanes, np.int64(0), len(nursery.leaves), points, row)
        if to_newest < distance:
            found, distance = nursery.leaves[seat], to_newest
            misled += 1
        if distance > threshold:
            seat, distance = search(nodes, points, row)
            found = nodes.child[seat] if distance <= threshold else MISS
            misled += 1
        leaf[row] = found
    return misled
