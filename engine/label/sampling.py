"""A uniform sample of a source's rows that is the same in any row order.

A row's priority is a hash of what it holds, and of how many equal rows came before it. So equal
rows are drawn independently, and the set of priorities does not depend on the order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallytree.encoding.hashing import mix_in_numbers, slot_hashes, sum_by_row
from tallytree.leaves.sample import SampledRows
from tallytree.leaves.stats import Leaves
from tallytree.runtime.arrays import Floats, Hashes
from tallytree.runtime.jit import int64, kernel
from tallytree.runtime.priorities import uniform
from tallytree.runtime.simd import prefetch
from tallytree.tree.points import Rows

MOST_ROWS = 65_536
MOST_CELLS = 2_000_000

RARE = 1 / 1600
"""A value with a lower share has too few sampled rows to say where it belongs, and is pooled."""

_MOST_REMEMBERED = 1 << 22
_PROBES = 32
"""Equal rows are counted in a hash table. Beyond about three million different rows it forgets the
rarest. Such a row repeats an equal one's priority, and is still drawn with the same chance."""


class RowSample:
    """A priority sample (Duffield, Lund and Thorup) of rows in the layout of some leaves."""

    def __init__(self, leaves: Leaves) -> None:
        layout = leaves.layout
        self._offsets = layout.offsets
        # As a leaf, a number takes about four times the room of a category.
        cells = max(len(layout.categorical) + len(layout.numeric), 4 * len(layout.numeric))
        self._most = min(MOST_ROWS, MOST_CELLS // cells)
        column = np.repeat(np.arange(len(layout.categorical)), np.diff(layout.offsets))
        self._rare = leaves.total.table[0] < RARE * leaves.total.weight[0]
        self._rare &= leaves.pooled[column] | (leaves.n_rows > self._most)
        slots = np.where(self._rare, layout.offsets[column], np.arange(len(column)))
        self._slot_hashes = slot_hashes(layout.values)[slots]
        remembered = int(np.clip(2 * leaves.n_rows, 1 << 16, _MOST_REMEMBERED))
        self._seen = np.zeros((remembered + _PROBES, 2), np.uint32)
        self._held: list[list[NDArray[Any]]] = []
        self._threshold = 0.0

    def hashes(self, rows: Rows) -> Hashes:
        """Any thread may call this."""
        hashes = np.zeros(len(rows.weight), np.uint64)
        sum_by_row(self._slot_hashes, self._offsets, rows.points.codes, hashes)
        mix_in_numbers(rows.raw.view(np.uint64), np.arange(len(rows.raw)), hashes)
        return hashes

    def add(self, rows: Rows, hashes: Hashes) -> None:
        priority = np.empty(len(hashes))
        _prioritize(hashes, rows.weight, self._seen, priority)
        kept = np.flatnonzero(priority > self._threshold)
        arrays = priority, rows.weight, rows.points.codes, rows.raw
        self._held.append([array.take(kept, axis=-1) for array in arrays])
        if sum(len(part[0]) for part in self._held) > 2 * self._most:
            self._trim()

    def _trim(self) -> None:
        held = [np.concatenate(arrays, axis=-1) for arrays in zip(*self._held, strict=True)]
        order = np.argsort(-held[0], kind="stable")
        if len(order) > self._most:
            self._threshold = float(held[0][order[self._most]])
        self._held = [[array.take(order[: self._most], axis=-1) for array in held]]

    def rows(self) -> SampledRows:
        """In a random order that is also the same for any order of the source."""
        self._trim()
        [(priority, weight, codes, numbers)] = self._held
        codes = codes * ~self._rare[codes + self._offsets[:-1, None]]
        rows = SampledRows(
            np.maximum(weight, self._threshold), codes, numbers, not self._threshold, self._rare
        )
        return rows.take(np.argsort(weight / priority, kind="stable"))


@kernel
def _prioritize(hashes: Hashes, weight: Floats, seen: NDArray[np.uint32], priority: Floats) -> None:
    """A line of `seen` is half of a row's hash, and how many such rows there have been."""
    size = np.uint64(len(seen) - _PROBES)
    for row in range(len(hashes)):
        later = hashes[min(row + 16, len(hashes) - 1)]
        prefetch(seen, np.uint64(2) * ((later >> np.uint64(32)) * size >> np.uint64(32)))
        mark = np.uint32(hashes[row])
        place = first = int64((hashes[row] >> np.uint64(32)) * size >> np.uint64(32))
        for probe in range(first, first + _PROBES):
            if seen[probe, 0] == mark or seen[probe, 1] == 0:
                place = probe
                break
            place = probe if seen[probe, 1] < seen[place, 1] else place
        before = np.uint64(seen[place, 1] if seen[place, 0] == mark else 0)
        seen[place, 0], seen[place, 1] = mark, before + np.uint64(1)
        priority[row] = weight[row] / uniform(hashes[row] + before)
