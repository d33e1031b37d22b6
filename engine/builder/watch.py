"""Watching a scan for improbable rows that come again and again.

The tree keeps a rare group if it lies far from all other rows. In a narrow table nothing does, and
in a long one a group's first rows are merged away before the next arrive. But the rows of a ring of
fake accounts, or of a faulty job, are often exact copies. So each improbable row leaves a mark in a
hash table, and those whose marks pile up fastest against chance are kept, with their counts.

A row's surprise is minus the log of its chance if the columns were independent.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallytree.encoding.hashing import mix_in_numbers, sum_by_row
from tallytree.leaves.recurring import Recurring
from tallytree.runtime.arrays import Codes, Floats, Hashes, Ints, Singles
from tallytree.runtime.jit import inner, int64, kernel

Marks = NDArray[np.uint32]

_FINE = 8
"""Surprises are counted in eighths of a nat, in the low bits of the values' hashes."""

_LOW = np.uint64((1 << 20) - 1)
_CELLS = 4096
"""A numeric column's values are counted in so many cells, by a hash of their bits."""


class Chances(NamedTuple):
    """The surprise of each value, as far as the rows so far tell."""

    offsets: Ints
    by_slot: Hashes
    by_cell: Singles  # (numeric columns, _CELLS)
    active: Ints  # the numeric columns that count

    @staticmethod
    def of(
        offsets: Ints, hashes: Hashes, shares: Floats, sampled: Floats, active: Ints
    ) -> "Chances":
        """`sampled` is some rows of the active numeric columns. A share of 1 leaves a slot out."""
        surprise = np.minimum(-_FINE * np.log(np.clip(shares, 1e-300, 1)), 127).round()
        by_slot = hashes & ~_LOW | surprise.astype(np.uint64)
        cells = np.ascontiguousarray(sampled).view(np.uint64) * np.uint64(
            0x9E3779B97F4A7C15
        ) >> np.uint64(52)
        counts = np.array([np.bincount(line.astype(np.int64), minlength=_CELLS) for line in cells])
        by_cell = -np.log((counts.reshape(-1, _CELLS) + 0.25) / (sampled.shape[1] + 0.25))
        return Chances(offsets, by_slot, by_cell.astype(np.float32), active)

    def judge(
        self,
        codes: Codes,
        numbers: Floats,
        hashes: Hashes,
        surprise: Singles,
        start: int,
        stop: int,
    ) -> None:
        """Fill a range of the rows' hashes and surprises."""
        hashes[start:stop] = 0
        sum_by_row(self.by_slot, self.offsets, codes, hashes, start, stop)
        bits = (numbers if len(self.active) == len(numbers) else numbers[self.active]).view(
            np.uint64
        )
        _surprises(self.by_cell, bits, hashes, surprise, start, stop)
        mix_in_numbers(bits, hashes, start, stop)

    def of_rows(self, rows: Recurring) -> tuple[Hashes, Singles]:
        count = len(rows.copies)
        hashes, surprise = np.empty(count, np.uint64), np.empty(count, np.float32)
        self.judge(
            np.ascontiguousarray(rows.codes),
            np.ascontiguousarray(rows.numbers),
            hashes,
            surprise,
            0,
            count,
        )
        return hashes, surprise


def merit(copies: Floats, surprise: Singles, rows: float) -> Floats:
    """log(copies / expected) * log(copies)"""
    return np.asarray((np.log(copies / rows) + surprise) * np.log(copies))


@dataclass
class Watch:
    most: int
    """Rows to keep."""

    size: int
    """Of the table of marks."""

    kept: Recurring
    marks: Marks = field(default_factory=lambda: np.empty(0, np.uint32))
    """24 bits of a row's hash, and 8 that count its copies."""

    def add(
        self,
        chances: Chances,
        block: Recurring,
        judged: tuple[Hashes, Singles],
        rows: int,
    ) -> None:
        """Take in a block, whose `copies` are not used. `rows` counts it and all before it."""
        (hashes, surprise), (known, own) = judged, chances.of_rows(self.kept)
        if not len(self.marks):
            self.marks = np.zeros(self.size, np.uint32)
        again, copies = np.empty(len(hashes), np.int64), np.empty(len(hashes))
        found = _mark(self.marks, hashes, surprise, np.log(rows) - 1, again, copies)
        again, copies = again[:found], copies[:found]
        more = np.zeros(len(known))
        order = np.argsort(known)
        fresh = np.ones(found, bool)
        _count_known(known[order], order, hashes, again, more, fresh)
        self.kept = self.kept._replace(copies=self.kept.copies + more)

        full = len(known) >= self.most
        least = merit(self.kept.copies, own, rows).min() if full else 0.0
        fresh &= merit(copies, surprise[again], rows) > least
        if fresh.any():
            # A row's last copy has its highest count.
            again, copies = again[fresh][::-1], copies[fresh][::-1]
            last = np.unique(hashes[again], return_index=True)[1]
            last = last[
                np.argsort(-merit(copies[last], surprise[again[last]], rows), kind="stable")[
                    : self.most
                ]
            ]
            self.join(
                chances,
                block._replace(copies=block.weight).take(again[last])._replace(copies=copies[last]),
                rows,
            )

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


@kernel
def _surprises(
    by_cell: Singles, bits: Hashes, hashes: Hashes, surprise: Singles, start: int, stop: int
) -> None:
    """Take the categories' surprise out of the hashes, and add the numbers'."""
    own, marks = surprise[start:stop], hashes[start:stop]
    for row in range(len(own)):
        own[row] = np.float32(np.int32(marks[row] & _LOW)) / _FINE
        marks[row] &= ~_LOW
    for j in range(len(bits)):
        cells, line = by_cell[j], bits[j, start:stop]
        for row in range(len(own)):
            own[row] += cells[line[row] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(52)]


@inner
def _place(bits: np.uint64, size: int) -> np.uint64:
    return (bits >> np.uint64(32)) * np.uint64(size) >> np.uint64(32)


@kernel
def _mark(
    marks: Marks, hashes: Hashes, surprise: Singles, least: float, again: Ints, copies: Floats
) -> int:
    """Note the rows that were seen before, with their counts. Gives how many there are.

    Another row takes over a mark of one copy, and one time in eight wears down a higher one.
    """
    found = 0
    for row in range(len(hashes)):
        if surprise[row] < least:
            continue
        place, tag = _place(hashes[row], len(marks)), int64(hashes[row] & np.uint64(0xFFFFFF00))
        mark = int64(marks[place])
        if mark & ~255 == tag:
            marks[place] = mark + (mark & 255 < 255)
            again[found], copies[found] = row, marks[place] & 255
            found += marks[place] & 255 > 1
        elif mark & 255 <= 1:
            marks[place] = tag + 1
        elif hashes[row] & np.uint64(7) == 0:
            marks[place] = mark - 1
    return found


@kernel
def _count_known(
    known: Hashes, order: Ints, hashes: Hashes, again: Ints, more: Floats, fresh: np.ndarray
) -> None:
    """`known` is sorted, and `order` gives the place of each among the kept rows."""
    for index in range(len(again) if len(known) else 0):
        wanted, low, size = hashes[again[index]], 0, len(known)
        while size > 1:
            low = low + size // 2 if known[low + size // 2] <= wanted else low
            size -= size // 2
        if known[low] == wanted:
            more[order[low]] += 1
            fresh[index] = False
