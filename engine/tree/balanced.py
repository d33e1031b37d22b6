"""The default rule, which spends leaves on mass as well as on distance.

One threshold alone gives the leaves to outliers while a dense segment falls into one. Here a row
opens a leaf if it is beyond the threshold, or else by lot, as in online facility location. A
rebuild keeps the most isolated leaves, where rare segments are, and the leaves that would cost
most to fold, which keep close segments apart.
"""

import numpy as np

from tallytree.arrays import Int32s, Ints
from tallytree.lots import lots
from tallytree.parallel import Team
from tallytree.tree.entries import Points, Rows, add_rows, add_up, clear, column_count, entries_like
from tallytree.tree.insert import Policy
from tallytree.tree.lanes import lanes_of
from tallytree.tree.nodes import publish
from tallytree.tree.regroup import regroup, standing
from tallytree.tree.route import MISS, Routes, route
from tallytree.tree.rule import Rule, kept_of
from tallytree.tree.tiles import nearest_seats

ISOLATED = 1 / 3
"""The share of the kept leaves that are kept for their distance alone."""

MARGIN = 1.15
"""A leaf barely more isolated than the last one kept would go at the next rebuild. Mismatches
are whole, so only distances with numbers need this much more."""

NEAR = 3.0
"""Isolated leaves drift inwards as they take in numbers. A threshold that followed them would let
a flood of ordinary rows miss, so it never falls to less than this many times the usual distance."""

LOTS = 0.25
"""Leaves opened by lot, as a share of the capacity, each time the rows grow by a factor of e."""

STRETCH = 512
STRAY = 1.15
"""Rows have changed if a stretch of them lies this many times as far from its leaves as usual."""

SEEDS = 16
STRIDE = 16
"""Changed rows get so many new leaves, and one row in so many goes ahead to shape them."""

SKIP = MISS - 1
"""In place of a leaf: the row is neither tallied nor inserted now."""


class Balanced(Rule):
    def _leaf_policy(self) -> Policy:
        return Policy(0.0, published=False)

    def add(self, rows: Rows, position: int, team: Team) -> None:
        count, done = len(rows.weight), np.empty(0, np.int64)
        # Until the first rebuild every distinct row has a leaf, and lots could add nothing.
        if self.rebuilds:
            total = self.tree.leaves.weight.sum() + rows.weight.sum()
            done = self._seed(
                rows, lots(position, rows.weight, total / (LOTS * self.tree.capacity))
            )
        routes = self._route(rows.points, count, self.threshold, team)
        if self.rebuilds and len(strays := self._strays(routes)):
            done = self._adapt(rows, strays, done, team)
            routes = self._route(rows.points, count, min(STRAY * self.usual, self.threshold), team)
        self.usual = float(routes.distance.astype(np.float64).mean())
        self._take(rows, routes.leaf, done, team)

    def _route(self, points: Points, count: int, trusted: float, team: Team) -> Routes:
        routes = Routes(np.empty(count, np.int32), np.empty(count, np.float32))
        team.split(route, count, self.tree.nodes, self.threshold, trusted, points, routes)
        return routes

    def _strays(self, routes: Routes) -> Ints:
        """The rows of the stretches that fit the tree much worse than the last block did."""
        whole = len(routes.distance) // STRETCH * STRETCH
        means = routes.distance[:whole].astype(np.float64).reshape(-1, STRETCH).mean(axis=1)
        far = means > max(STRAY * self.usual, self.usual + self.threshold / 30)
        return (np.flatnonzero(far)[:, None] * STRETCH + np.arange(STRETCH)).ravel()

    def _adapt(self, rows: Rows, strays: Ints, done: Ints, team: Team) -> Ints:
        """Prepare the tree for rows of a new kind. Gives all the rows that are now tallied.

        In a sorted table a segment starts within some block, and would flood the leaves of a
        close one. So it first gets leaves, a helping of rows for their modes, and nodes.
        """
        count = min(SEEDS, self.tree.capacity // 8)
        seeds = np.setdiff1d(strays[np.arange(count) * len(strays) // max(count, 1)], done)
        done = np.union1d(done, self._seed(rows, seeds))
        scouts = np.arange(0, len(rows.weight), STRIDE)
        leaf = np.full(len(rows.weight), SKIP, np.int32)
        leaf[scouts] = self._route(rows.points.take(scouts), len(scouts), 0.0, team).leaf
        self._take(rows, leaf, done, team)
        self.relink(self.tree.n_leaves)
        return np.union1d(done, scouts)

    def _take(self, rows: Rows, leaf: Int32s, done: Ints, team: Team) -> None:
        """Tally the routed rows and insert the misses, but for those that are `done`."""
        leaf[done] = SKIP
        tree, misses = self.tree, np.flatnonzero(leaf == MISS)
        team.split(add_rows, column_count(tree.leaves), rows, leaf, tree.leaves, tree.n_leaves)
        publish(tree)
        while len(misses := misses[len(self._open(rows, misses, self.threshold)) :]):
            self._make_room()

    def _open(self, rows: Rows, items: Ints, threshold: float) -> Ints:
        return self._insert_rows(Policy(threshold, published=False), rows, items)

    def _seed(self, rows: Rows, items: Ints) -> Ints:
        """Open leaves for rows before routing, so that they draw others. Gives those that fit."""
        if self.tree.n_leaves + len(items) > self.tree.capacity:
            self.rebuild(kept_of(self.tree.capacity))
        return items[: len(self._open(rows, items, 0.0))]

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

        threshold = float(gap[by_gap[quota]]) if quota < count else 1e38
        if leaves.features.stretch.any():
            threshold = max(MARGIN * threshold, min(self.threshold, NEAR * self.usual))
        self.threshold = threshold
        self.rebuilds += 1
        self.relink(most)

    def relink(self, count: int) -> None:
        regroup(self.tree, count)
