"""The nodes of a height-balanced tree, in flat arrays, and the ways to search them.

Node n owns the child positions from n * width on. A position holds a leaf (at level 0) or a node
one level down, and its lane holds that child's mode and centre. Node n's entry is inner entry n.
"""

from typing import NamedTuple

import numpy as np

from tallytree.birch.features import FIELDS
from tallytree.cmtree.mismatch import Runs
from tallytree.runtime.arrays import Floats, Ints, padded
from tallytree.runtime.jit import inner, step
from tallytree.runtime.simd import STRIP
from tallytree.tree.entries import Entries, Points, new_entries
from tallytree.tree.lanes import Lanes, nearest, new_lanes, put_all

LEAVES, NODES, ROOT = range(3)
"""What `Nodes.state` holds: the leaves in use, the nodes in use, and the root."""


class Shape(NamedTuple):
    capacity: int  # leaves
    branching: int
    leaf_size: int

    @property
    def nodes(self) -> int:
        """Nodes enough for a tree whose nodes are a third full, and for a chain of splits."""
        height = self.capacity.bit_length() // (self.branching.bit_length() - 1)
        needed = self.capacity * self.branching / (self.leaf_size * (self.branching - 1))
        return int(3 * needed) + height + 3

    @property
    def width(self) -> int:
        """Positions in a node: whole strips, with one position for the entry that overfills it."""
        return (max(self.branching, self.leaf_size) // STRIP + 1) * STRIP

    def nbytes(self, slots: int, categorical: int, numeric: int) -> int:
        """The size of a tree's arrays."""
        entry = 16 + 8 * slots + 2 * categorical + (8 * FIELDS + 4) * numeric
        node = 16 + self.width * (8 + 2 * categorical + 4 * numeric)
        return (padded(self.capacity) + padded(self.nodes)) * entry + self.nodes * node


class Nodes(NamedTuple):
    branching: int  # B: the most children of an inner node
    leaf_size: int  # L: the most leaves of a leaf node
    width: int
    state: Ints
    level: Ints  # (nodes,)
    size: Ints  # (nodes,): children
    child: Ints  # (positions,)
    node_position: Ints  # (nodes,): where each node sits in its parent; -1 for the root
    leaf_position: Ints  # (leaves,)
    lanes: Lanes


class Tree(NamedTuple):
    nodes: Nodes
    leaves: Entries
    inner: Entries

    @property
    def n_leaves(self) -> int:
        return int(self.nodes.state[LEAVES])

    @property
    def n_nodes(self) -> int:
        return int(self.nodes.state[NODES])

    @property
    def capacity(self) -> int:
        return len(self.leaves.weight)

    @property
    def shape(self) -> Shape:
        return Shape(self.capacity, self.nodes.branching, self.nodes.leaf_size)

    @property
    def nbytes(self) -> int:
        counts = self.leaves.counts
        numeric = len(self.leaves.features.stretch)
        return self.shape.nbytes(len(counts.table), len(counts.modes), numeric)


def new_tree(shape: Shape, offsets: Ints, stretch: Floats, runs: Runs) -> Tree:
    capacity, branching, leaf_size = shape
    count, width = shape.nodes, shape.width
    leaves = new_entries(capacity, offsets, stretch)
    nodes = Nodes(
        branching,
        leaf_size,
        width,
        state=np.array([0, 1, 0], np.int64),
        level=np.zeros(count, np.int64),
        size=np.zeros(count, np.int64),
        child=np.zeros(count * width, np.int64),
        node_position=np.full(count, -1, np.int64),
        leaf_position=np.zeros(capacity, np.int64),
        lanes=new_lanes(count * width, leaves.points, runs),
    )
    return Tree(nodes, leaves, new_entries(count, offsets, stretch))


def unlink(nodes: Nodes) -> None:
    """Go back to an empty root. The entries stay as they are."""
    nodes.state[:] = 0, 1, 0
    nodes.level[:] = nodes.size[:] = 0
    nodes.node_position[:] = -1


def publish(tree: Tree) -> None:
    """Copy every entry's mode and centre to its position."""
    nodes = tree.nodes
    leaves = np.arange(tree.n_leaves)
    put_all(nodes.lanes, nodes.leaf_position[leaves], tree.leaves.points, leaves)
    children = np.flatnonzero(nodes.node_position[: tree.n_nodes] >= 0)
    put_all(nodes.lanes, nodes.node_position[children], tree.inner.points, children)


@inner
def descend(nodes: Nodes, points: Points, i: int) -> tuple[int, float]:
    """Follow the closest entry down from the root. Gives a leaf's position and distance."""
    node = nodes.state[ROOT]
    while True:
        position, distance = nearest(nodes.lanes, node * nodes.width, nodes.size[node], points, i)
        if nodes.level[node] == 0:
            return position, distance
        node = nodes.child[position]


@step
def search(nodes: Nodes, points: Points, i: int) -> tuple[int, float]:
    """Compare with every leaf. Gives the closest one's position and distance."""
    best, least = nodes.state[ROOT] * nodes.width, np.inf
    for node in range(nodes.state[NODES]):
        if nodes.level[node] == 0:
            position, distance = nearest(
                nodes.lanes, node * nodes.width, nodes.size[node], points, i
            )
            if distance < least:
                best, least = position, distance
                if least == 0:
                    break
    return best, least
