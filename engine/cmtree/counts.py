"""Counts and modes: the CM structure of Rendón et al., for many entries at once.

Departures from the paper: entries hold counts, which add, in place of relative frequencies, and
a tie for the mode goes to the lowest code. Counts are doubles, so that rows can carry fractional
weights; whole counts are exact up to 2**53.
"""

from typing import NamedTuple

import numpy as np

from tallytree.runtime.arrays import Codes, Floats, Int32s, Ints
from tallytree.runtime.jit import inner, step, uint32


class Counts(NamedTuple):
    """Value `code` of column j is counted in table[offsets[j] + code].

    One value's counts lie side by side, so a block is tallied a column at a time within the cache.
    """

    offsets: Ints  # (columns + 1,)
    table: Floats  # (values, entries)
    modes: Codes  # (columns, entries)


class CountScratch(NamedTuple):
    fresh: Codes  # (codes, 1 + entries): zeros between uses, but for the first, a bin for misses
    places: np.ndarray  # of some rows in `fresh`
    most: Floats  # (entries,)


def scratch_for(counts: Counts, entries: int, weight: Floats) -> CountScratch:
    """A pass over a column's whole table pays only where the rows are not far fewer."""
    sizes = np.diff(counts.offsets)
    codes = sizes[sizes * entries <= 6 * len(weight)].max(initial=0)
    plain = codes and (weight == 1).all()
    fresh = np.zeros((codes if plain else 0, 1 + entries), np.uint16)
    return CountScratch(fresh, np.empty(1024, np.uint32), np.empty(entries))


@inner
def _count(table: Floats, modes: Codes, entry: int, code: int, weight: float) -> None:
    """Count a value in one column's lines of the table, and keep the entry's mode current."""
    mode = modes[entry]
    table[code, entry] += weight
    lead = table[code, entry] - table[mode, entry]
    modes[entry] = code if lead > 0 or (lead == 0 and code < mode) else mode


@step
def add_row(counts: Counts, entry: int, codes: Codes, row: int, weight: float) -> None:
    for j in range(codes.shape[0]):
        _count(counts.table[counts.offsets[j] :], counts.modes[j], entry, codes[j, row], weight)


@step
def add_entries(counts: Counts, entry: int, other: Counts, sources: Ints, keep: float) -> None:
    """Set an entry to `keep` (0 or 1) times itself plus some others, with its modes."""
    for j in range(counts.modes.shape[0]):
        first, most = counts.offsets[j], -1.0
        for slot in range(first, counts.offsets[j + 1]):
            count, line = keep * counts.table[slot, entry], other.table[slot]
            for source in sources:
                count += line[np.uint64(source)]
            counts.table[slot, entry] = count
            if count > most:
                most = count
                counts.modes[j, entry] = slot - first


@inner
def _weigh(line: Floats, code: int, modes: Codes, most: Floats) -> None:
    """Make `code` the mode of the entries that hold more of it than `most`, their best so far."""
    for entry in range(len(most)):
        leads = code == 0 or line[entry] > most[entry]
        modes[entry] = np.uint16(code) if leads else modes[entry]
        most[entry] = line[entry] if leads else most[entry]


@step
def tally_column(
    counts: Counts, j: int, column: Codes, weight: Floats, entry: Int32s, scratch: CountScratch
) -> None:
    """Count column j of every row whose entry is not negative.

    Rows of weight 1 are first counted in a table small enough for the cache, if their column fits
    it. The first row never is, so that 16 bits are enough for a block of 65,536.
    """
    table, modes = counts.table[counts.offsets[j] : counts.offsets[j + 1]], counts.modes[j]
    fresh, places, most = scratch
    direct = 1 if len(table) <= len(fresh) else len(entry)
    for row in range(direct):
        if entry[row] >= 0:
            _count(table, modes, uint32(entry[row]), column[row], weight[row])
    if direct == len(entry):
        return
    cells, width = fresh.reshape(-1), np.int32(fresh.shape[1])
    for first in range(1, len(entry), len(places)):
        codes, entries = column[first:], entry[first : first + len(places)]
        for i in range(len(entries)):
            places[i] = codes[i] * width + max(entries[i] + np.int32(1), np.int32(0))
        for i in range(len(entries)):
            cells[places[i]] += np.uint16(1)
    for code in range(len(table)):
        line, more = table[code], fresh[code, 1:]
        for index in range(len(more)):
            line[index] += more[index]
            more[index] = 0
        _weigh(line, code, modes, most)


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
    for code in range(counts.offsets[j + 1] - counts.offsets[j]):
        _weigh(counts.table[counts.offsets[j] + code], code, counts.modes[j], most)
