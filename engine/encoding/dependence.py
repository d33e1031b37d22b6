"""How much of one column's variation another column explains, from 0 to 1.

For a category that is Goodman and Kruskal's tau: how much more often two rows agree in it if they
agree in the other column. For a number it is the correlation ratio of its ranks. Both are computed
over pairs of different rows, so a column with very many values explains nothing by chance.
"""

import numpy as np

from tallytree.runtime.arrays import Codes, Floats, Ints
from tallytree.runtime.jit import kernel, step

_BINS = 32
"""A number explains other columns as if it were this many categories of equal size."""

_FEWEST = 30
"""Rows that have a partner with the same value. Fewer say nothing."""

_FEWEST_DIFFERING = 10
"""Of those rows, how many would differ from their partner by chance."""


def ranks_of(numbers: Floats, weight: Floats) -> Floats:
    """Each value's mid-rank by weight, from 0 to 1, for an array of shape (columns, rows)."""
    ranks = np.full(numbers.shape, np.nan)
    for line, values in zip(ranks, numbers, strict=True):
        known = ~np.isnan(values)
        level = np.unique(values[known], return_inverse=True)[1]
        mass = np.bincount(level, weight[known])
        line[known] = ((np.cumsum(mass) - mass / 2) / (mass.sum() or 1))[level]
    return ranks


def binned(ranks: Floats) -> Codes:
    return np.where(np.isnan(ranks), _BINS, ranks * _BINS).astype(np.uint16)


def explained(levels: Codes, ranks: Floats, weight: Floats, skipped: Ints) -> Floats:
    """Cell (i, j) is the share of column j that column i explains: categorical, then numeric.

    `levels` holds the categories' codes and the numbers' bins.
    Rows whose code in categorical column j is skipped[i, j] are left out of that cell.
    """
    codes = levels[: len(levels) - len(ranks)]
    shares, scratch = np.zeros((len(levels),) * 2), np.zeros((2, int(levels.max()) + 1))
    for i, line in enumerate(levels):
        order = np.argsort(line, kind="stable")
        if i >= len(
            codes
        ):  # A missing number has no say in a row's segment, so it repeats nothing.
            order = order[: np.count_nonzero(line < _BINS)]
        starts = np.flatnonzero(np.diff(line[order].astype(np.int64), prepend=-1, append=-2))
        targets = codes.take(order, axis=1), ranks.take(order, axis=1)
        _explain(starts, *targets, weight[order], skipped[i], scratch, shares[i])
    np.fill_diagonal(shares, 0)
    return shares


@kernel
def _explain(
    starts: Ints,
    codes: Codes,
    ranks: Floats,
    weight: Floats,
    skipped: Ints,
    scratch: Floats,
    shares: Floats,
) -> None:
    """The rows are sorted by the explaining column, whose values begin at `starts`."""
    for j in range(len(codes)):
        shares[j] = _tau(starts, codes[j], weight, skipped[j], scratch[0], scratch[1])
    for j in range(len(ranks)):
        shares[len(codes) + j] = _correlation_ratio(starts, ranks[j], weight)


@step
def _tau(
    starts: Ints, codes: Codes, weight: Floats, skipped: int, within: Floats, overall: Floats
) -> float:
    """`within` and `overall` are zeros between calls."""
    rows = agreeing = 0.0
    for value in range(len(starts) - 1):
        span = range(np.uint64(starts[value]), np.uint64(starts[value + 1]))
        for row in span:
            within[codes[row]] += weight[row]
        if skipped >= 0:
            within[skipped] = 0.0
        size = pairs = 0.0
        # Few values are quicker to sweep than many rows.
        if starts[value + 1] - starts[value] > len(within):
            for code in range(len(within)):
                size, pairs = size + within[code], pairs + within[code] * (within[code] - 1)
            for code in range(len(within)):
                overall[code] += within[code] * (size > 1)
                within[code] = 0.0
        else:
            for row in span:
                size += weight[row] * (codes[row] != skipped)
            for row in span:
                count, within[codes[row]] = within[codes[row]], 0.0
                pairs += count * (count - 1)
                overall[codes[row]] += count * (size > 1)
        if size > 1:
            rows, agreeing = rows + size, agreeing + pairs / (size - 1)
    by_chance = 0.0
    for code in range(len(overall)):
        by_chance += overall[code] * (overall[code] - 1) / (rows - 1)
        overall[code] = 0.0
    if not (rows >= _FEWEST and rows - by_chance >= _FEWEST_DIFFERING):
        return 0.0
    return (agreeing - by_chance) / (rows - by_chance)


@step
def _correlation_ratio(starts: Ints, ranks: Floats, weight: Floats) -> float:
    rows = total = squares = within = 0.0
    for value in range(len(starts) - 1):
        size = own = own_squares = 0.0
        for row in range(np.uint64(starts[value]), np.uint64(starts[value + 1])):
            if not np.isnan(ranks[row]):
                size += weight[row]
                own += weight[row] * ranks[row]
                own_squares += weight[row] * ranks[row] ** 2
        if size > 1:
            within += (own_squares - own * own / size) * size / (size - 1)
            rows, total, squares = rows + size, total + own, squares + own_squares
    spread = squares - total * total / rows
    # A rank that differs from the usual one lies about 1/2 from it.
    return 1 - within / spread if rows >= _FEWEST and 8 * spread >= _FEWEST_DIFFERING else 0.0
