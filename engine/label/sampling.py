"""A uniform sample of a source's rows, by weight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallytree.leaves.sample import SampledRows
from tallytree.leaves.stats import Layout
from tallytree.runtime.priorities import priorities
from tallytree.tree.points import Rows

MOST_ROWS = 65_536
MOST_CELLS = 2_000_000


class RowSample:
    """A priority sample (Duffield, Lund and Thorup)."""

    def __init__(self, layout: Layout) -> None:
        # As a leaf, a number takes about four times the room of a category.
        cells = max(len(layout.categorical) + len(layout.numeric), 4 * len(layout.numeric))
        self._most = min(MOST_ROWS, MOST_CELLS // cells)
        self._held: list[list[NDArray[Any]]] = []
        self._threshold, self._position = 0.0, 0

    def add(self, rows: Rows) -> None:
        priority = priorities(self._position, rows.weight)
        kept = np.flatnonzero(priority > self._threshold)
        arrays = priority, rows.weight, rows.points.codes, rows.raw
        self._held.append([array.take(kept, axis=-1) for array in arrays])
        self._position += len(priority)
        if sum(len(part[0]) for part in self._held) > 2 * self._most:
            self._trim()

    def _trim(self) -> None:
        held = [np.concatenate(arrays, axis=-1) for arrays in zip(*self._held, strict=True)]
        order = np.argsort(-held[0], kind="stable")
        if len(order) > self._most:
            self._threshold = float(held[0][order[self._most]])
        self._held = [[array.take(order[: self._most], axis=-1) for array in held]]

    def rows(self) -> SampledRows:
        self._trim()
        [(_, weight, codes, numbers)] = self._held
        return SampledRows(np.maximum(weight, self._threshold), codes, numbers, not self._threshold)
