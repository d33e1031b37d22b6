"""An entry has a weight, a categorical part and a numeric part; either part may have no column."""

from typing import NamedTuple

import numpy as np

from tallytree.birch import features
from tallytree.birch.features import FIELDS, Features
from tallytree.cmtree import counts
from tallytree.cmtree.counts import Counts, CountScratch
from tallytree.runtime.arrays import Codes, Floats, Int32s, Ints, Singles, grid, padded
from tallytree.runtime.jit import kernel, step


class Points(NamedTuple):
    """What distances see of rows and of entries."""

    codes: Codes  # (categorical columns, points)
    coords: Singles  # (numeric columns, points)

    def take(self, chosen: Ints) -> "Points":
        return Points(self.codes.take(chosen, axis=1), self.coords.take(chosen, axis=1))


class Rows(NamedTuple):
    """An encoded block. Its arrays may be padded beyond len(weight) rows."""

    weight: Floats
    points: Points
    raw: Floats  # (numeric columns, rows), NaN where missing
    scaled: Floats


class Entries(NamedTuple):
    weight: Floats
    counts: Counts
    features: Features

    @property
    def points(self) -> Points:
        return Points(self.counts.modes, self.features.centres)


def new_entries(capacity: int, offsets: Ints, stretch: Floats) -> Entries:
    return Entries(
        np.zeros(capacity),
        Counts(
            offsets,
            grid(offsets[-1], capacity, np.float64),
            grid(len(offsets) - 1, capacity, np.uint16),
        ),
        Features(
            stretch,
            np.zeros((len(stretch), padded(capacity), FIELDS)),
            grid(len(stretch), capacity, np.float32),
        ),
    )


def entries_like(entries: Entries, capacity: int) -> Entries:
    return new_entries(capacity, entries.counts.offsets, entries.features.stretch)


def column_count(entries: Entries) -> int:
    return len(entries.counts.modes) + len(entries.features.centres)


def clear(entries: Entries, start: int = 0) -> None:
    """Empty the entries from `start` on. An entry that is not in use is always empty."""
    entries.weight[start:] = 0
    for array in (*entries.counts[1:], *entries.features[1:]):
        array[:, start:] = 0


def add_up(source: Entries, entry: Ints, total: Entries, count: int) -> None:
    """Add each entry i of `source` to entry[i] of the first `count` of `total`."""
    total.weight[:count] += np.bincount(entry, source.weight[: len(entry)], count)
    _fold(source, entry, total, np.empty(count))


def refresh(entries: Entries, count: int) -> None:
    """Recompute the modes and centres of the first `count` entries."""
    _fold(entries, np.empty(0, np.int64), entries, np.empty(count))


def copy_entries(source: Entries, chosen: Ints, slots: Ints, target: Entries, first: int) -> None:
    """Copy entries to the empty ones from `first` on, counting the source's slot s in slots[s]."""
    span = slice(first, first + len(chosen))
    target.weight[span] = source.weight[chosen]
    target.features.moments[:, span] = source.features.moments[:, chosen]
    _recount(source.counts.table, chosen, slots, target.counts.table, first)
    refresh(target, span.stop)


def add_rows(
    rows: Rows, entry: Int32s | Ints, entries: Entries, count: int, start: int, stop: int
) -> None:
    """Tally a range of columns, categorical then numeric, into the first `count` entries."""
    scratch = counts.scratch_for(entries.counts, count, rows.weight)
    _tally(rows, entry.astype(np.int32, copy=False), entries, scratch, start, stop)


@step
def add_row(entries: Entries, entry: int, rows: Rows, row: int) -> None:
    entries.weight[entry] += rows.weight[row]
    counts.add_row(entries.counts, entry, rows.points.codes, row, rows.weight[row])
    features.add_row(entries.features, entry, rows.raw, rows.scaled, row, rows.weight[row])


@step
def add_entries(entries: Entries, entry: int, other: Entries, sources: Ints, keep: float) -> None:
    """Set an entry to `keep` (0 or 1) times itself plus some others."""
    entries.weight[entry] *= keep
    for source in sources:
        entries.weight[entry] += other.weight[source]
    counts.add_entries(entries.counts, entry, other.counts, sources, keep)
    features.add_entries(entries.features, entry, other.features, sources, keep)


@kernel
def _tally(
    rows: Rows, entry: Int32s, entries: Entries, scratch: CountScratch, start: int, stop: int
) -> None:
    categorical = rows.points.codes.shape[0]
    if start == 0:
        for row in range(len(entry)):
            if entry[row] >= 0:
                entries.weight[entry[row]] += rows.weight[row]
    for j in range(start, min(stop, categorical)):
        counts.tally_column(entries.counts, j, rows.points.codes[j], rows.weight, entry, scratch)
    for j in range(max(start, categorical) - categorical, stop - categorical):
        features.tally_column(entries.features, j, rows.raw, rows.scaled, rows.weight, entry)
        for index in range(len(scratch.most)):
            features.find_centre(entries.features, j, index)


@kernel
def _fold(source: Entries, entry: Ints, total: Entries, scratch: Floats) -> None:
    for j in range(total.counts.modes.shape[0]):
        counts.fold_column(total.counts, j, source.counts, entry)
        counts.find_modes(total.counts, j, scratch)
    for j in range(total.features.centres.shape[0]):
        features.fold_column(total.features, j, source.features, entry)
        for index in range(len(scratch)):
            features.find_centre(total.features, j, index)


@kernel
def _recount(source: Floats, chosen: Ints, slots: Ints, target: Floats, first: int) -> None:
    for slot in range(len(slots)):
        for index in range(len(chosen)):
            target[slots[slot], first + index] += source[slot, chosen[index]]
