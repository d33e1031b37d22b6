"""The tree's invariants. Kernels check no bounds, so a tree from a file must pass first."""

import numpy as np
from scipy import sparse

from tallytree.birch.features import SCALED_SQUARES, SEEN, SQUARES
from tallytree.errors import require
from tallytree.runtime.arrays import Floats, Ints
from tallytree.tree.entries import Entries, add_up, entries_like
from tallytree.tree.lanes import Lanes
from tallytree.tree.nodes import ROOT, Tree


def check_links(tree: Tree) -> None:
    """Every leaf and node hangs in one position, and all leaves are equally deep."""
    nodes, root = tree.nodes, tree.nodes.state[ROOT]
    require(0 <= tree.n_leaves <= tree.capacity, "the leaves fit their arrays")
    require(0 <= root < tree.n_nodes <= len(nodes.size), "the nodes fit their arrays")
    level, size = nodes.level[: tree.n_nodes], nodes.size[: tree.n_nodes]
    most = np.where(level == 0, nodes.leaf_size, nodes.branching)
    require(
        ((size >= min(1, tree.n_leaves)) & (size <= most)).all(), "no node is empty or overfull"
    )
    require(
        level.min() == 0 and nodes.node_position[root] == -1, "levels run from 0 up to the root"
    )
    require(size[level == 0].sum() == tree.n_leaves, "every position of a leaf node holds a leaf")
    require(
        size[level > 0].sum() == tree.n_nodes - 1, "every position of an inner node holds a node"
    )
    leaves, others = np.arange(tree.n_leaves), np.delete(np.arange(tree.n_nodes), root)
    for ids, positions, wanted in (
        (leaves, nodes.leaf_position[leaves], 0),
        (others, nodes.node_position[others], level[others] + 1),
    ):
        parent, place = np.divmod(positions, nodes.width)
        require(((parent >= 0) & (parent < tree.n_nodes)).all(), "every parent exists")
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


def check_tree(tree: Tree, exact_inner: bool) -> None:
    """All invariants. Inner entries are exact sums only under the paper's rule."""
    check_links(tree)
    nodes = tree.nodes
    require((tree.leaves.weight[: tree.n_leaves] > 0).all(), "every leaf holds a row")
    for entries, positions in (
        (tree.leaves, nodes.leaf_position[: tree.n_leaves]),
        (tree.inner, nodes.node_position[: tree.n_nodes]),
    ):
        _check_entries(entries, positions, nodes.lanes)
    if exact_inner:
        root = nodes.state[ROOT]
        sums = entries_like(tree.inner, tree.n_nodes + 1)
        add_up(tree.leaves, nodes.leaf_position[: tree.n_leaves] // nodes.width, sums, tree.n_nodes)
        parents = nodes.node_position[: tree.n_nodes] // nodes.width
        parents[root] = tree.n_nodes
        add_up(tree.inner, parents, sums, tree.n_nodes + 1)
        span = slice(tree.n_nodes)
        require(
            np.allclose(sums.weight[span], tree.inner.weight[span])
            and np.allclose(sums.counts.table[:, span], tree.inner.counts.table[:, span]),
            "an inner entry is the sum of its children",
        )


def _check_entries(entries: Entries, positions: Ints, lanes: Lanes) -> None:
    count = len(positions)
    offsets, table, modes = entries.counts
    check_stats(
        entries.weight[:count],
        sparse.csr_array(table[:, :count].T),
        offsets,
        entries.features.moments[:, :count],
    )
    require(not entries.weight[count:].any(), "unused entries are empty")
    for j, mode in enumerate(modes):
        largest = table[offsets[j] : offsets[j + 1], :count].argmax(axis=0)
        require((mode[:count] == largest).all(), "a mode is its column's most frequent value")
    attached = np.flatnonzero(positions >= 0)
    strip, lane = np.divmod(positions[attached], lanes.codes.shape[2])
    centres = np.nan_to_num(entries.features.centres[:, attached].T)
    require((lanes.codes[strip, :, lane] == modes[:, attached].T).all(), "nodes hold current modes")
    require((lanes.coords[strip, :, lane] == centres).all(), "nodes hold current centres")
