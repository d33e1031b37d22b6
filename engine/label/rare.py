"""Refining rare groups: one pass gathers their rows, and one counts them exactly."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallytree.cluster.rare_groups import only, refitted_groups
from tallytree.cluster.segments import Segments
from tallytree.label.labeller import Labeller
from tallytree.label.passes import Passes, Rider
from tallytree.label.refine import Measuring, with_stats
from tallytree.label.rows import Batch, Scanner
from tallytree.leaves.sample import rows_as_stats
from tallytree.leaves.stats import GroupStats
from tallytree.runtime.arrays import ratio

_NEAR = 5.0
"""A row is gathered if a group explains it at most so many nats worse than an ordinary row."""

_MOST_CELLS = 2_000_000


class RareRefinement:
    """Yields the riders to feed, one a pass. `groups` is the result once all have been fed."""

    def __init__(self, groups: Segments, scanner: Scanner, refit: bool) -> None:
        self.groups, self._passes, self._refit = groups, Passes(groups, scanner), refit

    def __iter__(self) -> Iterator[Rider]:
        if self._refit and len(self.groups):
            yield (nearby := _Nearby(self.groups, self._passes))
            self.groups = refitted_groups(self.groups, nearby.rows())
        yield (measuring := Measuring(self.groups, self.groups.scorer, None, self._passes))
        self.groups = with_stats(self.groups, measuring.result().stats)
        if self._refit:
            self.groups = only(self.groups, self.groups.stats.weight > 0)


class _Nearby:
    """The rows in or near the groups. Of a large component it keeps a random sample."""

    def __init__(self, groups: Segments, passes: Passes) -> None:
        scorer, self._rare = groups.scorer, np.append(groups.owner >= 0, False)
        self._labeller = Labeller(
            groups, replace(scorer, bias=scorer.bias + _NEAR * self._rare[:-1])
        )
        self._layout, self._passes = groups.active.layout, passes
        columns = len(self._layout.categorical) + len(self._layout.numeric)
        self._each = max(100, _MOST_CELLS // max(columns, 20) // int(self._rare.sum()))
        self._rng = np.random.default_rng(0)
        self._seen = np.zeros(len(scorer))
        self._held: list[list[NDArray[Any]]] = []

    def work(self, batch: Batch) -> list[NDArray[Any]]:
        batch = self._passes.active(batch).in_scale(self._layout.scale)
        best, rows = self._labeller.components(batch)[0], batch.rows
        near = np.flatnonzero(self._rare[best] & (rows.weight > 0))
        return [a.take(near, axis=-1) for a in (best, rows.weight, rows.points.codes, rows.raw)]

    def add(self, result: list[NDArray[Any]]) -> None:
        self._seen += np.bincount(result[0], minlength=len(self._seen))
        self._held.append([*result, self._rng.random(len(result[0]))])
        if sum(len(part[0]) + 16 for part in self._held) > 2 * self._each * self._rare.sum():
            self._trim()

    def _trim(self) -> None:
        held = [np.concatenate(arrays, axis=-1) for arrays in zip(*self._held, strict=True)]
        order = np.lexsort((held[-1], held[0]))
        component = held[0][order]
        kept = order[np.arange(len(order)) - np.searchsorted(component, component) < self._each]
        self._held = [[array.take(kept, axis=-1) for array in held]]

    def rows(self) -> GroupStats:
        self._trim()
        [(component, weight, codes, numbers, _)] = self._held
        stands_for = ratio(self._seen, np.bincount(component, minlength=len(self._seen)))
        return rows_as_stats(self._layout, weight * stands_for[component], codes, numbers)
