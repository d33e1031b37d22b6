"""Watching a scan for improbable rows that come again and again.

The tree keeps a rare group if it lies far from all other rows. In a narrow table nothing does, and
in a long one a group's first rows are merged away before the next arrive. But the rows of a ring of
fake accounts, or of a faulty job, are often exact copies. So each improbable row leaves a mark in a
hash table, and those whose marks pile up fastest against chance are kept, with their counts.

A row's surprise is minus the log of its chance if the columns were independent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallytree.encoding.codes import offsets_of
from tallytree.encoding.hashing import mix_in_numbers, sum_by_row
from tallytree.leaves.recurring import Recurring
from tallytree.runtime.arrays import Codes, Floats, Hashes, Ints, Singles, blank
from tallytree.runtime.jit import inner, int64, kernel, uint32
from tallytree.runtime.simd import prefetch

Marks = NDArray[np.uint32]

_FINE, _HIGHEST = 8, 127
"""Surprises are counted in eighths of a nat, in the low bits of the values' hashes."""

_LOW = np.uint64((1 << 20) - 1)
_CELLS = 4096
"""A numeric column's values are counted in so many cells, by a hash of their bits."""

_COPIES = np.maximum(np.arange(256), 1)


class Judged(NamedTuple):
    """For each of some rows."""

    hashes: Hashes
    surprise: Singles


class Chances(NamedTuple):
    """The surprise of each value, as far as the rows before this epoch tell."""

    offsets: Ints
    by_slot: Hashes
    by_cell: Singles  # (active columns, _CELLS)
    active: Ints  # the numeric columns that count

    @staticmethod
    def of(shares: Sequence[Floats], sampled: Floats, active: Ints) -> "Chances":
        """`shares` is by column and code, and `sampled` some rows of the numeric columns.

        The values have no hashes yet.
        """
        every = np.concatenate([[], *shares]).clip(1e-300, 1)
        surprise = np.minimum(-_FINE * np.log(every), _HIGHEST).round().astype(np.uint64)
        counts = np.zeros((len(active), _CELLS), np.float32)
        _count_cells(np.ascontiguousarray(sampled).view(np.uint64), active, counts)
        by_cell = np.log(np.float32(sampled.shape[1] + 0.25) / (counts + np.float32(0.25)))
        return Chances(offsets_of([*map(len, shares)]), surprise, by_cell, active)

    def with_values(self, hashes: Sequence[Hashes], counted: Floats) -> "Chances":
        """By column and code. New values come last, and are as surprising as can be."""
        offsets = offsets_of([*map(len, hashes)])
        by_slot = np.concatenate([np.empty(0, np.uint64), *hashes]) & ~_LOW
        surprise = np.full(len(by_slot), _HIGHEST, np.uint64)
        moved = np.repeat((offsets - self.offsets)[:-1], np.diff(self.offsets))
        surprise[moved + np.arange(len(moved))] = self.by_slot & _LOW
        by_slot = (by_slot | surprise) * np.repeat(counted > 0, np.diff(offsets))
        return self._replace(offsets=offsets, by_slot=by_slot)

    def judge(self, codes: Codes, numbers: Floats, count: int) -> Judged:
        hashes, surprise = blank((count,), np.uint64), blank((count,), np.float32)
        hashes[:] = 0
        sum_by_row(self.by_slot, self.offsets, np.ascontiguousarray(codes), hashes)
        bits = np.ascontiguousarray(numbers).view(np.uint64)
        _surprises(self.by_cell, bits, self.active, hashes, surprise)
        mix_in_numbers(bits, self.active, hashes)
        return Judged(hashes, surprise)

    def of_rows(self, rows: Recurring) -> Judged:
        return self.judge(rows.codes, rows.numbers, len(rows.copies))


def merit(copies: Floats, surprise: Singles, rows: float) -> Floats:
    """log(copies / expected), less the first copy's share, since any row is like itself."""
    return np.asarray((np.log(copies / rows) + surprise) * (1 - 1 / copies))


@dataclass
class Watch:
    most: int
    """Rows to keep."""

    size: int
    """Of the table of marks."""

    kept: Recurring
    marks: Marks = field(default_factory=lambda: np.empty(0, np.uint32))
    """24 bits of a row's hash, and 8 that count its copies."""

    def add(self, chances: Chances, block: Recurring, judged: Judged, rows: int) -> None:
        """Take in a block, whose `copies` are not used. `rows` counts it and all before it."""
        known, own = chances.of_rows(self.kept)
        if not len(self.marks):
            self.marks = np.zeros(self.size, np.uint32)
        count = len(judged.hashes)
        again, copies = blank((count,), np.int64), blank((count,), np.uint8)
        found = _mark(self.marks, judged, np.log(rows) - 1, again, copies)

        full = len(known) >= self.most
        least = merit(self.kept.copies, own, rows).min() if full else 0.0
        counted, places = self.kept.copies.copy(), np.full(16 * (1 + len(known)), -1, np.int16)
        limits = np.log(rows / _COPIES) + least / np.maximum(1 - 1 / _COPIES, 1e-9)
        found = _count_known(known, places, counted, judged, limits, again[:found], copies)
        self.kept = self.kept._replace(copies=counted)
        if found:
            # A row's last copy has its highest count.
            last = found - 1 - np.unique(judged.hashes[again[:found][::-1]], return_index=True)[1]
            again, counts = again[last], copies[last].astype(np.float64)
            best = np.argsort(-merit(counts, judged.surprise[again], rows), kind="stable")
            best = best[: self.most]
            self.join(chances, block.take(again[best])._replace(copies=counts[best]), rows)

    def join(self, chances: Chances, other: Recurring, rows: int) -> None:
        """Add rows in the same codes, and keep the best."""
        both = self.kept.joined(other)
        hashes, surprise = chances.of_rows(both)
        _, first, same = np.unique(hashes, return_index=True, return_inverse=True)
        copies = np.bincount(same, both.copies, len(first)).astype(np.float64)
        best = np.argsort(-merit(copies, surprise[first], rows), kind="stable")[: self.most]
        self.kept = both.take(first[best])._replace(copies=copies[best])

    @property
    def nbytes(self) -> int:
        return self.marks.nbytes + sum(array.nbytes for array in self.kept)


@inner
def _cell(bits: np.uint64) -> np.uint64:
    return bits * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(52)


@kernel
def _count_cells(bits: Hashes, active: Ints, counts: Singles) -> None:
    for index in range(len(active)):
        for value in bits[active[index]]:
            counts[index, _cell(value)] += 1


@kernel
def _surprises(
    by_cell: Singles, bits: Hashes, active: Ints, hashes: Hashes, surprise: Singles
) -> None:
    """Take the categories' surprise out of the hashes, and add the numbers'."""
    for row in range(len(hashes)):
        surprise[row] = np.float32(np.int32(hashes[row] & _LOW)) / _FINE
        hashes[row] &= ~_LOW
    for index in range(len(active)):
        cells, line = by_cell[index], bits[active[index]]
        for row in range(len(hashes)):
            surprise[row] += cells[_cell(line[row])]


@inner
def _place(bits: np.uint64, size: int) -> np.uint64:
    return (bits >> np.uint64(32)) * np.uint64(size) >> np.uint64(32)


@kernel
def _mark(marks: Marks, judged: Judged, least: float, again: Ints, copies: NDArray[Any]) -> int:
    """Note the rows that were seen before, with their counts. Gives how many there are.

    Another row takes over a mark of one copy, and one time in eight wears down a higher one.
    The table is far larger than the cache, so this is written without branches.
    """
    improbable = found = 0
    for row in range(len(again)):
        again[uint32(improbable)] = row
        improbable += judged.surprise[row] >= least
    for index in range(improbable):
        prefetch(marks, _place(judged.hashes[again[min(index + 16, improbable - 1)]], len(marks)))
        row = again[index]
        bits = judged.hashes[uint32(row)]
        place, tag = _place(bits, len(marks)), int64(bits & np.uint64(0xFFFFFF00))
        mark = int64(marks[place])
        count, same = mark & 255, int64(mark & ~255 == tag)
        taken, worn = (1 - same) & (count <= 1), (1 - same) & (bits & np.uint64(7) == 0)
        marks[place] = taken * (tag + 1) + (1 - taken) * (mark + (same & (count < 255)) - worn)
        again[uint32(found)], copies[uint32(found)] = row, min(count + 1, 255)
        found += same & (count > 0)
    return found


@kernel
def _count_known(
    known: Hashes,
    places: NDArray[np.int16],
    counted: Floats,
    judged: Judged,
    limits: Floats,
    again: Ints,
    copies: NDArray[Any],
) -> int:
    """Count the copies of the kept rows. Of the other rows, leave those whose surprise passes the
    limit for their copies, and give how many they are. `places` is an empty hash table."""
    for index in range(len(known)):
        place = int64(_place(known[index], len(places)))
        while places[place] >= 0:
            place -= 1
        places[place] = index
    found = 0
    for index in range(len(again)):
        row = again[index]
        bits = judged.hashes[uint32(row)]
        place = int64(_place(bits, len(places)))
        while places[place] >= 0 and known[places[place]] != bits:
            place -= 1
        if places[place] >= 0:
            counted[places[place]] += 1
        elif judged.surprise[uint32(row)] > limits[copies[index]]:
            again[found], copies[found] = row, copies[index]
            found += 1
    return found
