"""The published rule: the CM-tree of Rendón et al. for categories, and BIRCH for numbers.

Every row descends and is absorbed under one threshold. When the tree is full the threshold rises
and the leaves are inserted into a new tree, in the order of their creation.
"""

import numpy as np

from tallytree.birch import threshold as cf_threshold
from tallytree.cmtree import threshold as cm_threshold
from tallytree.runtime.arrays import Floats
from tallytree.runtime.threads import ThreadPool
from tallytree.tree.entries import Rows, clear
from tallytree.tree.insert import Policy
from tallytree.tree.nodes import unlink
from tallytree.tree.rule import InsertionRule


class Paper(InsertionRule):
    def _leaf_policy(self) -> Policy:
        return Policy(self.threshold, published=True)

    def add(self, rows: Rows, rows_before: int, thread_pool: ThreadPool) -> None:
        items = np.arange(len(rows.weight))
        while len(items := items[len(self._insert_rows(self._leaf_policy(), rows, items)) :]):
            self.rebuild(self.tree.capacity)

    def rebuild(self, most: int) -> None:
        while True:
            self._raise_threshold()
            self.rebuilds += 1
            self.relink(self.tree.n_leaves)
            if self.tree.n_leaves <= most:
                return

    def _raise_threshold(self) -> None:
        if self.tree.leaves.features.stretch.any():
            radii = self._reinsert(self.tree.n_leaves)
            self.threshold = cf_threshold.raised(self.threshold, radii)
        else:
            self.threshold = cm_threshold.raised(self.threshold)

    def relink(self, count: int) -> None:
        self._reinsert(count)

    def _reinsert(self, count: int) -> Floats:
        unlink(self.tree.nodes)
        clear(self.tree.inner)
        return self._insert_leaves(count)
