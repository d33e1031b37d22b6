"""The default rule, which spends leaves on mass as well as on distance.

One threshold alone gives the leaves to outliers while a dense segment falls into one. Here a row
opens a leaf if it is beyond the threshold, or if it is sampled, as in Meyerson's online facility
location. A rebuild keeps the most isolated leaves, where rare segments are, and the leaves that
would cost most to merge, which keep close segments apart.
"""

import numpy as np

from tallytree.birch.threshold import steadied
from tallytree.runtime.arrays import Int32s, Ints
from tallytree.runtime.priorities import sampled_rows
from tallytree.runtime.threads import ThreadPool
from tallytree.tree.entries import Points, Rows, add_rows, add_up, clear, column_count, entries_like
from tallytree.tree.insert import Policy
from tallytree.tree.lanes import lanes_of
from tallytree.tree.nodes import publish
from tallytree.tree.regroup import merge_costs, regroup
from tallytree.tree.route import MISS, Routes, route
from tallytree.tree.rule import InsertionRule, kept_of
from tallytree.tree.tiles import nearest_positions

ISOLATED = 1 / 3
"""The share of the kept leaves that are kept for their distance alone."""

SAMPLED = 0.25
"""Row n opens a leaf with chance SAMPLED * capacity / n, whatever its distance."""

STRETCH = 512
DRIFT = 1.15
"""STRETCH rows in a run have drifted if they lie DRIFT times as far from leaves as usual."""

SEEDS = 16
STRIDE = 16
"""Drifted rows get SEEDS new leaves, and every STRIDE-th row is a pilot, which goes first."""

SKIP = MISS - 1
"""In place of a leaf: the row is neither tallied nor inserted now."""


class Balanced(InsertionRule):
    def _leaf_policy(self) -> Policy:
        return Policy(0.0, published=False)

    def add(self, rows: Rows, rows_before: int, thread_pool: ThreadPool) -> None:
        count, done = len(rows.weight), np.empty(0, np.int64)
        # Until the first rebuild every distinct row has a leaf, and sampling could add nothing.
        if self.rebuilds:
            total = self.tree.leaves.weight.sum() + rows.weight.sum()
            done = self._seed(
                rows, sampled_rows(rows_before, rows.weight, total / (SAMPLED * self.tree.capacity))
            )
        routes = self._route(rows.points, count, self.threshold, thread_pool)
        if self.rebuilds and len(drifted := self._drifted(routes)):
            done = self._adapt(rows, drifted, done, thread_pool)
            routes = self._route(
                rows.points, count, min(DRIFT * self.usual, self.threshold), thread_pool
            )
        self.usual = float(routes.distance.astype(np.float64).mean())
        self._take(rows, routes.leaf, done, thread_pool)

    def _route(self, points: Points, count: int, trusted: float, thread_pool: ThreadPool) -> Routes:
        routes = Routes(np.empty(count, np.int32), np.empty(count, np.float32))
        thread_pool.split(route, count, self.tree.nodes, self.threshold, trusted, points, routes)
        return routes

    def _drifted(self, routes: Routes) -> Ints:
        """The rows of the stretches that fit the tree much worse than the last block did."""
        whole = len(routes.distance) // STRETCH * STRETCH
        means = routes.distance[:whole].astype(np.float64).reshape(-1, STRETCH).mean(axis=1)
        far = means > max(DRIFT * self.usual, self.usual + self.threshold / 30)
        return (np.flatnonzero(far)[:, None] * STRETCH + np.arange(STRETCH)).ravel()

    def _adapt(self, rows: Rows, drifted: Ints, done: Ints, thread_pool: ThreadPool) -> Ints:
        """Prepare the tree for rows of a new kind. Gives all the rows that are now tallied.

        In a sorted table a segment starts within some block, and would flood the leaves of a
        close one. So it first gets leaves, pilot rows to settle their modes, and nodes.
        """
        count = min(SEEDS, self.tree.capacity // 8)
        seeds = np.setdiff1d(drifted[np.arange(count) * len(drifted) // max(count, 1)], done)
        done = np.union1d(done, self._seed(rows, seeds))
        pilot = np.arange(0, len(rows.weight), STRIDE)
        leaf = np.full(len(rows.weight), SKIP, np.int32)
        leaf[pilot] = self._route(rows.points.take(pilot), len(pilot), 0.0, thread_pool).leaf
        self._take(rows, leaf, done, thread_pool)
        self.relink(self.tree.n_leaves)
        return np.union1d(done, pilot)

    def _take(self, rows: Rows, leaf: Int32s, done: Ints, thread_pool: ThreadPool) -> None:
        """Tally the routed rows and insert the misses, but for those that are `done`."""
        leaf[done] = SKIP
        tree, misses = self.tree, np.flatnonzero(leaf == MISS)
        thread_pool.split(
            add_rows, column_count(tree.leaves), rows, leaf, tree.leaves, tree.n_leaves
        )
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
        order, gap, cost = merge_costs(leaves, count, runs)
        by_gap = np.argsort(-gap, kind="stable")
        quota = max(1, int(ISOLATED * most))
        cost[by_gap[:quota]] = np.inf
        ranked = order[np.argsort(-cost, kind="stable")]
        kept, folded = ranked[:most], ranked[most:]

        home = np.empty(count, np.int64)
        home[kept] = np.arange(most)
        lanes = lanes_of(leaves.points, kept, runs)
        home[folded], _ = nearest_positions(
            lanes, np.full(len(folded), most), leaves.points, folded
        )
        sums = entries_like(leaves, most)
        add_up(leaves, home, sums, most)
        clear(leaves)
        add_up(sums, np.arange(most), leaves, most)

        threshold = float(gap[by_gap[quota]]) if quota < count else 1e38
        if leaves.features.stretch.any():
            threshold = steadied(threshold, self.threshold, self.usual)
        self.threshold = threshold
        self.rebuilds += 1
        self.relink(most)

    def relink(self, count: int) -> None:
        regroup(self.tree, count)
