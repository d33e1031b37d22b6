"""What the two rules share: a tree and its threshold, and changing the tree's shape."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tallytree.runtime.arrays import Floats, Ints
from tallytree.runtime.threads import ThreadPool
from tallytree.tree.entries import Entries, Points, Rows, clear, copy_entries, refresh
from tallytree.tree.insert import Policy, insert
from tallytree.tree.nodes import Shape, Tree, new_tree, publish

KEPT = 0.75
"""The share of a full tree's leaves that are left when it makes room."""

_NO_ROWS = Rows(
    np.empty(0),
    Points(np.empty((0, 0), np.uint16), np.empty((0, 0), np.float32)),
    np.empty((0, 0)),
    np.empty((0, 0)),
)


def kept_of(leaves: int) -> int:
    return max(1, int(KEPT * leaves))


@dataclass
class InsertionRule(ABC):
    """Decides which rows open a leaf, and which leaves a rebuild folds away."""

    tree: Tree
    threshold: float = 0.0
    rebuilds: int = 0
    usual: float = 0.0
    """The mean distance from the last block's rows to their leaves."""

    @abstractmethod
    def add(self, rows: Rows, rows_before: int, thread_pool: ThreadPool) -> None:
        """Take in a block whose first row is row `rows_before` of all that the tree has seen."""

    @abstractmethod
    def rebuild(self, most: int) -> None:
        """Fold leaves together until there are at most `most`."""

    @abstractmethod
    def relink(self, count: int) -> None:
        """Build nodes over the first `count` leaves, whatever nodes there were."""

    @abstractmethod
    def _leaf_policy(self) -> Policy:
        """How whole leaves are inserted."""

    def reshape(self, shape: Shape, offsets: Ints, slots: Ints) -> None:
        """Move to arrays of another size, where the old slot s is counted in slots[s]."""
        if self.tree.n_leaves > shape.capacity:
            self.rebuild(kept_of(shape.capacity))
        old = self.tree
        tree = new_tree(shape, offsets, old.leaves.features.stretch, old.nodes.lanes.runs)
        copy_entries(old.leaves, np.arange(old.n_leaves), slots, tree.leaves, 0)
        if shape == old.shape:
            copy_entries(old.inner, np.arange(old.n_nodes), slots, tree.inner, 0)
            self.tree = tree._replace(nodes=old.nodes)
            publish(self.tree)
        else:
            self.tree, count = tree, old.n_leaves
            del old
            if count:
                self.relink(count)

    def refresh(self) -> None:
        """Bring centres and lanes up to date after the moments have changed."""
        refresh(self.tree.leaves, self.tree.n_leaves)
        refresh(self.tree.inner, self.tree.n_nodes)
        publish(self.tree)

    def adopt(self, leaves: Entries, count: int, slots: Ints, rescaled: Floats) -> None:
        """Take in another tree's leaves, heaviest first, given their moments on this scale."""
        leaves = leaves._replace(features=leaves.features._replace(moments=rescaled))
        waiting = np.argsort(-leaves.weight[:count], kind="stable")
        tree = self.tree
        while len(waiting):
            if tree.n_leaves == tree.capacity:
                self.rebuild(kept_of(tree.capacity))
            first = tree.n_leaves
            taken, waiting = np.split(waiting, [tree.capacity - first])
            copy_entries(leaves, taken, slots, tree.leaves, first)
            self._insert_leaves(first + len(taken))
            self.relink(tree.n_leaves)

    def _insert_rows(self, policy: Policy, rows: Rows, items: Ints) -> Ints:
        """Insert rows until the tree is full. Gives the leaf that took each."""
        taken_by = np.empty(len(items), np.int64)
        done = insert(self.tree, policy, rows, items, taken_by, np.empty(len(items)))
        return taken_by[:done]

    def _insert_leaves(self, stop: int) -> Floats:
        """Insert the unlinked leaves below `stop`. Gives how loosely each fitted its closest."""
        items = np.arange(self.tree.n_leaves, stop)
        looseness = np.empty(len(items))
        insert(self.tree, self._leaf_policy(), _NO_ROWS, items, np.empty_like(items), looseness)
        clear(self.tree.leaves, self.tree.n_leaves)
        return looseness
