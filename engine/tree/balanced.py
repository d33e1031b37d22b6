"""The default rule, which spends leaves on mass as well as on distance.

One threshold alone gives the leaves to outliers while a dense segment falls into one. Here a row
opens a leaf if it is beyond the threshold, or else by lot, as in online facility location. A
rebuild keeps the most isolated leaves, where rare segments are, and the leaves that would cost
most to fold, which keep close segments apart.
"""

import numpy as np

from tallytree.arrays import Ints
from tallytree.lots import lots
from tallytree.parallel import Team
from tallytree.simd import STRIP
from tallytree.tree.entries import Rows, add_rows, add_up, clear, column_count, entries_like
from tallytree.tree.insert import Policy
from tallytree.tree.lanes import lanes_of, nearest_seats
from tallytree.tree.nodes import publish
from tallytree.tree.regroup import regroup, standing
from tallytree.tree.route import MISS, Nursery, route
from tallytree.tree.rule import Rule, kept_of

ISOLATED = 1 / 3
"""The share of the kept leaves that are kept for their distance alone."""

LOTS = 0.25
"""Leaves opened by lot, as a share of the capacity, each time the rows grow by a factor of e."""

MISLED = 0.3
"""The share of a block that descent must mislead before the inner nodes are regrouped."""


class Balanced(Rule):
    def _leaf_policy(self) -> Policy:
        return Policy(0.0, published=False)

    def add(self, rows: Rows, position: int, team: Team) -> None:
        count = len(rows.weight)
        leaf = np.empty(count, np.int64)
        # Until the first rebuild every distinct row has a leaf, and lots could add nothing.
        drawn = self._open_by_lot(rows, position) if self.rebuilds else np.empty(0, np.int64)

        tree = self.tree
        lanes = lanes_of(tree.leaves.points, self.newest, tree.nodes.lanes.runs)
        search = tree.nodes, Nursery(self.newest, lanes), self.threshold, rows.points, leaf
        misled = sum(team.split(route, count, *search))
        misses = np.setdiff1d(np.flatnonzero(leaf == MISS), drawn, assume_unique=True)
        leaf[drawn] = MISS  # they are tallied already
        team.split(add_rows, column_count(tree.leaves), rows, leaf, tree.leaves, tree.n_leaves)

        if misled - len(misses) > MISLED * count:
            self.relink(tree.n_leaves)
        else:
            publish(tree)
        while len(misses := misses[len(self._open(rows, misses, self.threshold)) :]):
            self._make_room()

    def _open(self, rows: Rows, items: Ints, threshold: float) -> Ints:
        return self._insert_rows(Policy(threshold, published=False), rows, items)

    def _open_by_lot(self, rows: Rows, position: int) -> Ints:
        """Open leaves before the block is routed, so that they draw its rows. Gives the lots."""
        capacity = self.tree.capacity
        total = self.tree.leaves.weight.sum() + rows.weight.sum()
        drawn = lots(position, rows.weight, total / (LOTS * capacity))
        if self.tree.n_leaves + len(drawn) > capacity:
            self.rebuild(kept_of(capacity))
        taken_by = self._open(rows, drawn, 0.0)
        self.newest = np.concatenate([self.newest, taken_by])[-STRIP:]
        return drawn[: len(taken_by)]

    def _make_room(self) -> None:
        """Insertion has stopped: for want of leaves, or of nodes that lopsided splits used up."""
        tree, nodes_before = self.tree, self.tree.n_nodes
        if tree.n_leaves < tree.capacity:
            self.relink(tree.n_leaves)
        if tree.n_nodes >= nodes_before:
            self.rebuild(kept_of(tree.n_leaves))

    def rebuild(self, most: int) -> None:
        leaves, count, runs = self.tree.leaves, self.tree.n_leaves, self.tree.nodes.lanes.runs
        most = min(most, count)
        order, gap, worth = standing(leaves, count, runs)
        by_gap = np.argsort(-gap, kind="stable")
        quota = max(1, int(ISOLATED * most))
        worth[by_gap[:quota]] = np.inf
        ranked = order[np.argsort(-worth, kind="stable")]
        kept, folded = ranked[:most], ranked[most:]

        home = np.empty(count, np.int64)
        home[kept] = np.arange(most)
        lanes = lanes_of(leaves.points, kept, runs)
        home[folded], _ = nearest_seats(lanes, np.full(len(folded), most), leaves.points, folded)
        sums = entries_like(leaves, most)
        add_up(leaves, home, sums, most)
        clear(leaves)
        add_up(sums, np.arange(most), leaves, most)

        self.threshold = float(gap[by_gap[quota]]) if quota < count else 1e38
        self.newest = home[self.newest]
        self.rebuilds += 1
        self.relink(most)

    def relink(self, count: int) -> None:
        regroup(self.tree, count)
