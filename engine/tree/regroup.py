"""Building the inner nodes anew over a tree's leaves.

Splits group leaves by the accident of their arrival, and the mode of a mixed subtree is a poor
guide. Regrouping clusters each level around its most distinct heavy entries.
"""

from math import ceil

import numpy as np

from tallytree.cmtree.mismatch import Runs
from tallytree.runtime.arrays import Floats, Ints
from tallytree.runtime.jit import kernel
from tallytree.runtime.simd import NO_KEY, STRIP
from tallytree.tree.entries import Entries, Points, add_up, clear, entries_like
from tallytree.tree.lanes import Lanes, lanes_of, strip_key
from tallytree.tree.nodes import Tree, publish, unlink
from tallytree.tree.tiles import nearest_positions

FILL = 0.55
"""How full regrouping leaves the average node. The slack lets close entries stay together."""


def merge_costs(entries: Entries, count: int, runs: Runs) -> tuple[Ints, Floats, Floats]:
    """The entries from the heaviest down, with their gaps and merge costs.

    The gap is the distance to the nearest heavier entry. The merge cost is weight * gap, about
    what merging the entry into that one would add to the rows' distances.
    """
    order = np.argsort(-entries.weight[:count], kind="stable")
    lanes = lanes_of(entries.points, order, runs)
    _, gap = nearest_positions(lanes, np.arange(count), entries.points, order)
    # Equal modes can hide different counts, so they stand half a mismatch apart.
    hidden = runs.weight.min() / 2 if len(runs.weight) else 0.0
    return order, gap, entries.weight[order] * (gap + hidden)


def regroup(tree: Tree, count: int) -> None:
    """Link the first `count` leaves under new nodes, level by level."""
    nodes = tree.nodes
    unlink(nodes)
    clear(tree.inner)
    n_leaves, n_nodes, level = count, 0, 0
    entries, ids, positions, most = (
        tree.leaves,
        np.arange(count),
        nodes.leaf_position,
        nodes.leaf_size,
    )
    while True:
        group, entries = _group(entries, len(ids), most, nodes.lanes.runs)
        sizes = np.bincount(group)
        made = n_nodes + np.arange(len(sizes))
        order = np.argsort(group, kind="stable")
        rank = np.arange(len(ids)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        positions[ids[order]] = made[group[order]] * nodes.width + rank
        nodes.child[positions[ids]] = ids
        nodes.size[made], nodes.level[made] = sizes, level
        n_nodes += len(made)
        add_up(entries, made, tree.inner, n_nodes)
        if len(made) == 1:
            break
        ids, positions, most, level = made, nodes.node_position, nodes.branching, level + 1
    nodes.state[:] = n_leaves, n_nodes, n_nodes - 1
    publish(tree)


def _group(entries: Entries, count: int, most: int, runs: Runs) -> tuple[Ints, Entries]:
    """Put entries in groups of at most `most`. Gives each one's group, and the groups' sums."""
    group = np.zeros(count, np.int64)
    if count > most:
        order, _, cost = merge_costs(entries, count, runs)
        seeds = order[np.argsort(-cost, kind="stable")[: ceil(count / ceil(most * FILL))]]
        room = np.full(len(seeds), most)
        has_room = np.full(-(-len(seeds) // STRIP), 2**STRIP - 1)
        has_room[-1] >>= -len(seeds) % STRIP
        _fill(lanes_of(entries.points, seeds, runs), room, has_room, entries.points, order, group)
        group = np.unique(group, return_inverse=True)[1]
    sums = entries_like(entries, group.max() + 1)
    add_up(entries, group, sums, len(sums.weight))
    return group, sums


@kernel
def _fill(
    seeds: Lanes, room: Ints, has_room: Ints, points: Points, order: Ints, group: Ints
) -> None:
    """In order, give each point to the nearest seed with room; `has_room` holds a bit a seed."""
    for item in order:
        best, seed = NO_KEY, 0
        for strip in range(len(has_room)):
            key = strip_key(seeds, strip, has_room[strip], points, item)
            if key < best:
                best, seed = key, strip * STRIP + key % STRIP
        group[item] = seed
        room[seed] -= 1
        if room[seed] == 0:
            has_room[seed // STRIP] ^= 1 << seed % STRIP
