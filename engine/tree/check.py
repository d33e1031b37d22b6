"""The tree's invariants."""

import numpy as np
from scipy import sparse

from tallytree.birch.features import SCALED_SQUARES, SEEN, SQUARES
from tallytree.errors import require
from tallytree.runtime.arrays import Floats, Ints
from tallytree.tree.nodes import Nodes
from tallytree.tree.points import MISSING_AT, Points
from tallytree.tree.tally import Totals


def check_links(nodes: Nodes) -> None:
    """Every leaf and node hangs in one position, and all leaves are equally deep."""
    n_leaves, n_nodes, root = nodes.state
    require(0 <= n_leaves <= len(nodes.leaf_position), "the leaves fit their arrays")
    require(0 <= root < n_nodes <= len(nodes.size), "the nodes fit their arrays")
    level, size = nodes.level[:n_nodes], nodes.size[:n_nodes]
    most = np.where(level == 0, nodes.leaf_size, nodes.branching)
    require(((size >= min(1, n_leaves)) & (size <= most)).all(), "no node is empty or overfull")
    require(
        level.min() == 0 and nodes.node_position[root] == -1, "levels run from 0 up to the root"
    )
    require(size[level == 0].sum() == n_leaves, "every position of a leaf node holds a leaf")
    require(size[level > 0].sum() == n_nodes - 1, "every position of an inner node holds a node")
    leaves, others = np.arange(n_leaves), np.delete(np.arange(n_nodes), root)
    for ids, positions, wanted in (
        (leaves, nodes.leaf_position[leaves], 0),
        (others, nodes.node_position[others], level[others] + 1),
    ):
        parent, place = np.divmod(positions, nodes.width)
        require(((parent >= 0) & (parent < n_nodes)).all(), "every parent exists")
        require((place < size[parent]).all(), "every position is in use")
        require((nodes.child[positions] == ids).all(), "parents and children agree")
        require((level[parent] == wanted).all(), "the tree is balanced in height")


def check_stats(weight: Floats, counts: sparse.csr_array, offsets: Ints, moments: Floats) -> None:
    """Counts of shape (n, values) and moments of shape (columns, n, FIELDS) fit the weights."""
    require(np.isfinite(weight).all() and (weight >= 0).all(), "weights are counts")
    require(counts.data.min(initial=0) >= 0, "no count is negative")
    column = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    into = sparse.eye_array(len(offsets), format="csr")[column][:, :-1]
    sums = (counts @ into).toarray()
    require(
        np.allclose(sums, weight[:, None], 1e-9, 0), "each column's counts add up to the weight"
    )
    require(np.isfinite(moments).all(), "moments are finite")
    require((moments[..., [SEEN, SQUARES, SCALED_SQUARES]] >= 0).all(), "no spread is negative")
    require((moments[..., SEEN] <= weight * (1 + 1e-9)).all(), "no column outweighs its leaf")


def check_leaves(leaves: Totals, offsets: Ints, points: Points) -> None:
    check_stats(leaves.weight, leaves.counts, offsets, leaves.moments.transpose(1, 0, 2))
    require((leaves.weight > 0).all(), "every leaf holds a row")
    by_slot, count = leaves.counts.tocsc(), len(leaves.weight)
    for j, modes in enumerate(points.codes):
        largest = by_slot[:, offsets[j] : offsets[j + 1]].toarray().argmax(axis=1)
        require((modes[:count] == largest).all(), "a mode is its column's most frequent value")


def check_lanes(nodes: Nodes, positions: Ints, points: Points) -> None:
    attached, lanes = np.flatnonzero(positions >= 0), nodes.lanes
    strip, lane = np.divmod(positions[attached], lanes.codes.shape[2])
    modes, centres = points.take(attached)
    require((lanes.codes[strip, :, lane] == modes.T).all(), "nodes hold current modes")
    require(
        (lanes.coords[strip, :, lane] == np.nan_to_num(centres.T, nan=MISSING_AT)).all(),
        "nodes hold current centres",
    )
