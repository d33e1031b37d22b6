"""Counts and modes: the CM structure of Rendón et al., for many entries at once.

Departures from the paper: entries hold counts, which add, in place of relative frequencies, and
a tie for the mode goes to the lowest code. Counts are doubles, so that rows can carry fractional
weights; whole counts are exact up to 2**53.
"""

from typing import NamedTuple

import numpy as np

from tallytree.arrays import Codes, Floats, Ints
from tallytree.jit import inner, step


class Counts(NamedTuple):
    """Value `code` of column j is counted in table[offsets[j] + code].

    One value's counts lie side by side, so a block is tallied a column at a time within the cache.
    """

    offsets: Ints  # (columns + 1,)
    table: Floats  # (values, entries)
    modes: Codes  # (columns, entries)


@step
def add_row(counts: Counts, entry: int, codes: Codes, row: int, weight: float) -> None:
    """Count one row, and keep the entry's modes current."""
    for j in range(codes.shape[0]):
        first, code, mode = counts.offsets[j], codes[j, row], counts.modes[j, entry]
        counts.table[first + code, entry] += weight
        lead = counts.table[first + code, entry] - counts.table[first + mode, entry]
        if lead > 0 or (lead == 0 and code < mode):
            counts.modes[j, entry] = code


@step
def add_entry(counts: Counts, entry: int, other: Counts, source: int, keep: float) -> None:
    """Set an entry to `keep` (0 or 1) times itself plus another, with its modes."""
    for j in range(counts.modes.shape[0]):
        first, most = counts.offsets[j], -1.0
        for slot in range(first, counts.offsets[j + 1]):
            count = keep * counts.table[slot, entry] + other.table[slot, source]
            counts.table[slot, entry] = count
            if count > most:
                most = count
                counts.modes[j, entry] = slot - first


@inner
def tally_column(counts: Counts, j: int, codes: Codes, weight: Floats, entry: Ints) -> None:
    """Count column j of every row whose entry is not negative. Modes go stale."""
    table, column = counts.table[counts.offsets[j] :], codes[j]
    for row in range(len(entry)):
        if entry[row] >= 0:
            table[column[row], np.uint64(entry[row])] += weight[row]


@inner
def fold_column(counts: Counts, j: int, other: Counts, entry: Ints) -> None:
    """Add column j of each entry i of `other` to entry[i]. Modes go stale."""
    for slot in range(counts.offsets[j], counts.offsets[j + 1]):
        total, part = counts.table[slot], other.table[slot]
        for source in range(len(entry)):
            total[np.uint64(entry[source])] += part[source]


@step
def find_modes(counts: Counts, j: int, most: Floats) -> None:
    """Recompute column j's modes for the first len(most) entries; `most` is scratch."""
    modes, first = counts.modes[j], counts.offsets[j]
    for entry in range(len(most)):
        most[entry] = -1.0
    for code in range(counts.offsets[j + 1] - first):
        line = counts.table[first + code]
        for entry in range(len(most)):
            modes[entry] = np.uint16(code) if line[entry] > most[entry] else modes[entry]
            most[entry] = max(line[entry], most[entry])
