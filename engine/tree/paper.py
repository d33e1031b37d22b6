"""The published rule: the CM-tree of Rendón et al. for categories, and BIRCH for numbers.

Every row descends and is absorbed under one threshold. When the tree is full the threshold rises
and the leaves are inserted into a new tree, in the order of their creation.
"""

import numpy as np

from tallytree.arrays import Floats
from tallytree.parallel import Team
from tallytree.tree.entries import Rows, clear
from tallytree.tree.insert import Policy
from tallytree.tree.nodes import unlink
from tallytree.tree.rule import Rule


class Paper(Rule):
    def _leaf_policy(self) -> Policy:
        return Policy(self.threshold, published=True)

    def add(self, rows: Rows, position: int, team: Team) -> None:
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
        """By one mismatch, the paper's `dec`; with numbers, to the leaves' lower-quartile gap."""
        if not self.tree.leaves.features.stretch.any():
            self.threshold += 1
            return
        gaps = self._reinsert(self.tree.n_leaves)
        gaps = gaps[np.isfinite(gaps) & (gaps > self.threshold)]
        typical = float(np.quantile(gaps, 0.25)) if len(gaps) else 0.0
        self.threshold = max(typical, 1.1 * self.threshold) or 1.0

    def relink(self, count: int) -> None:
        self._reinsert(count)

    def _reinsert(self, count: int) -> Floats:
        unlink(self.tree.nodes)
        clear(self.tree.inner)
        return self._insert_leaves(count)
