"""Routing a block of rows through a frozen tree, which any number of threads can do at once."""

from typing import NamedTuple

from tallytree.arrays import Ints, Singles
from tallytree.jit import kernel
from tallytree.tree.entries import Points
from tallytree.tree.nodes import Nodes, descend, search

MISS = -1


class Routes(NamedTuple):
    """Where every `stride`-th row of a block goes."""

    stride: int
    leaf: Ints  # within the threshold, or MISS
    distance: Singles  # to the leaf at which descent ended, or the threshold if that is less


@kernel
def route(
    nodes: Nodes,
    threshold: float,
    trusted: float,
    points: Points,
    routes: Routes,
    start: int,
    stop: int,
) -> None:
    """Find the leaves for a range of the routes.

    Descent cannot find a rare segment's leaf under inner entries that stand for common rows. So
    a row that ends up farther away than is `trusted` is compared with every leaf.
    """
    for index in range(start, stop):
        row = index * routes.stride
        seat, distance = descend(nodes, points, row)
        routes.distance[index] = min(distance, threshold)
        if distance > trusted:
            seat, distance = search(nodes, points, row)
        routes.leaf[index] = nodes.child[seat] if distance <= threshold else MISS
