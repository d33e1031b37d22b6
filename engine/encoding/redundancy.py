"""Finding the columns that tell the same thing, in a sample of the rows.

A mixture takes each column for an independent witness, so zip, city, state and region would outvote
any three other columns (local dependence, in latent class analysis). They therefore share a weight
of 1. A split along such a group then gains no more than its labels cost, and only splits that
unrelated columns agree on are worth making.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import entr

from tallytree.encoding import groups
from tallytree.encoding.codes import offsets_of
from tallytree.encoding.dependence import binned, explained, ranks_of
from tallytree.encoding.groups import ColumnGroup
from tallytree.encoding.pairs import pair_counts
from tallytree.runtime.arrays import Codes, Floats, Ints, Mask, ratio, sums_by

REPEATS = 0.6
"""A column repeats another if either explains this share of the other's variation."""

RELATED = 0.25
"""The squared correlation from which two numbers, or two columns' nulls, partly repeat."""

SAME_ROWS = 0.9
"""The squared correlation from which two values other than null stand for one fact."""

FEWEST_ROWS = 100
"""In fewer rows, columns can agree by chance."""

_FAINT = 0.02
_LEAST = 0.1
"""The share of its weight that a column keeps, however well others explain it."""

_CANDIDATES = 3
"""The commonest values of a column that may be shared, beside null."""

_RARE = 10
"""Rows with a value, or without it, below which it is too rare to judge."""


@dataclass(frozen=True)
class Sample:
    """Some rows of the columns that are clustered on."""

    categorical: Sequence[str]
    values: Sequence[Sequence[Any]]
    """By column and code. An ellipsis stands for the pooled values."""

    codes: Codes  # (categorical columns, rows), into `values`
    numeric: Sequence[str]
    numbers: Floats  # (numeric columns, rows)
    weight: Floats
    """How many rows each stands for."""


def rows_to_judge(columns: int) -> int:
    """Every pair of columns is compared, so wide tables are judged on fewer rows."""
    return int(np.clip(20_000_000 // max(columns, 1) ** 2, 2 * FEWEST_ROWS, 16_384))


def find_groups(sample: Sample) -> tuple[ColumnGroup, ...]:
    names, count = [*sample.categorical, *sample.numeric], len(sample.categorical)
    if len(names) < 2 or sample.weight.sum() < FEWEST_ROWS:
        return ()
    common = _CommonValues(sample)
    shared, together = common.shared()

    # Columns that are null together repeat each other only if their other values do too.
    skipped = np.full((len(names), count), -1)
    skipped[:count] = np.where(together, shared, -1)
    ranks = ranks_of(sample.numbers, sample.weight)
    levels = np.vstack([sample.codes, binned(ranks)])
    share = explained(levels, ranks, sample.weight, skipped)
    repeats = np.maximum(share, share.T) >= REPEATS
    squared = np.zeros(share.shape)
    squared[count:, count:] = _correlations(ranks, sample.weight) ** 2
    links = np.where(repeats, 1.0, squared * (squared >= RELATED))
    entropies = [entr(sums_by(line, sample.weight) / sample.weight.sum()).sum() for line in levels]
    weight = _shared_out(links, share >= REPEATS, np.array(entropies))

    found = [
        ColumnGroup(
            groups.CORRELATED if members.min() >= count else groups.REPEATED,
            tuple(names[j] for j in members),
            _rounded(weight[members]),
        )
        for members in _components(links > 0)
    ]
    either = np.maximum(links[:count], np.pad(together, ((0, 0), (0, len(names) - count))))
    for members in _components(together & (links[:count, :count] == 0)):
        values = tuple(sample.values[j][shared[j]] for j in members)
        kind = groups.MISSING if values.count(None) == len(values) else groups.SHARED_VALUE
        weights = _rounded(1 / (1 + either[members].sum(axis=1)))
        found.append(ColumnGroup(kind, tuple(names[j] for j in members), weights, values))
    for members, each in common.dummies(links[:count, :count] > 0):
        weights = _rounded(np.full(len(members), each))
        found.append(ColumnGroup(groups.DUMMIES, tuple(names[j] for j in members), weights))
    for group in found:
        members = np.array([names.index(name) for name in group.columns])
        share[np.ix_(members, members)] = 0
    return tuple(replace(group, alone=bool(share.max() < _FAINT)) for group in found)


def _shared_out(links: Floats, explains: Mask, entropy: Floats) -> Floats:
    """A column's weight is 1 / (1 + the sum of its links), each link scaled by how much of the
    column's entropy the other can hold. It is then capped, so that a column and the richer ones
    that explain it add up to at most 1."""
    weight = 1 / (1 + (links * np.minimum(ratio(entropy, entropy[:, None]), 1)).sum(axis=1))
    order = np.argsort(-entropy, kind="stable")
    for place, j in enumerate(order):
        richer = order[:place]
        left = 1 - weight[richer] @ explains[richer, j]
        weight[j] = min(weight[j], max(left, _LEAST * weight[j]))
    return np.asarray(weight)


def _rounded(weights: Floats) -> tuple[float, ...]:
    return tuple(float(f"{weight:.3g}") for weight in weights)


def _components(linked: Mask) -> Iterator[Ints]:
    component = (
        connected_components(linked, directed=False)[1] if linked.any() else np.empty(0, int)
    )
    for number in np.flatnonzero(np.bincount(component) > 1):
        yield np.flatnonzero(component == number)


def _correlations(ranks: Floats, weight: Floats) -> Floats:
    """Spearman's, over the rows that have both numbers; 0 on the diagonal."""
    known, centred = ~np.isnan(ranks), np.nan_to_num(ranks - 0.5)
    rows, sums = (known * weight) @ known.T, (centred * weight) @ known.T
    covariance = (centred * weight) @ centred.T - ratio(sums * sums.T, rows)
    spread = np.maximum((centred**2 * weight) @ known.T - ratio(sums**2, rows), 0)
    judged = (rows >= FEWEST_ROWS) & (8 * np.minimum(spread, spread.T) >= _RARE)
    return ratio(covariance, np.sqrt(spread * spread.T)) * judged * ~np.eye(len(ranks), dtype=bool)


class _CommonValues:
    """The pair counts of each column's null and commonest values, which are called items here."""

    def __init__(self, sample: Sample) -> None:
        self._columns, self._rows = len(sample.codes), float(sample.weight.sum())
        kept, codes, binary = [], np.zeros_like(sample.codes), []
        most = int(np.clip(2048 // max(self._columns, 1) - 1, 1, _CANDIDATES))
        for j, values in enumerate(sample.values):
            counts = sums_by(sample.codes[j], sample.weight, len(values))
            null = np.array([value is None for value in values])
            order = np.lexsort((-counts, ~null))
            order = order[[values[code] is not ... for code in order]]
            kept.append(own := order[: most + null.any()])
            binary.append(np.count_nonzero(counts * ~null) == 2)
            lookup = np.zeros(len(values), np.uint16)
            lookup[own] = np.arange(len(own)) + 1
            codes[j] = lookup[sample.codes[j]]
        offsets = offsets_of([len(own) + 1 for own in kept])
        items = np.delete(np.arange(offsets[-1]), offsets[:-1])
        self._pairs = pair_counts(offsets, codes, sample.weight)[np.ix_(items, items)]
        self._count = self._pairs.diagonal()
        self._column = np.repeat(np.arange(self._columns), [len(own) for own in kept])
        self._code = np.concatenate([np.empty(0, np.int64), *kept])
        places = zip(self._column.tolist(), self._code.tolist(), strict=True)
        self._null = np.array([sample.values[j][code] is None for j, code in places], bool)
        self._binary = np.array(binary, bool)[self._column] & ~self._null

    def shared(self) -> tuple[Ints, Mask]:
        """Each column's value that others hold in the same rows, or -1; and which others do."""
        share = self._count / self._rows
        spread = np.sqrt(share * (1 - share)) * (np.minimum(share, 1 - share) * self._rows >= _RARE)
        correlation = ratio(
            self._pairs / self._rows - np.outer(share, share), np.outer(spread, spread)
        )
        least = np.where(np.outer(self._null, self._null), RELATED, SAME_ROWS)
        same = (correlation >= np.sqrt(least)) & (self._column[:, None] != self._column)

        # A column's value with the most partners wins, and of those the one that says most.
        worth = same.sum(axis=1) * (entr(share) + entr(1 - share))
        order = np.lexsort((-worth, self._column))
        best = order[np.unique(self._column[order], return_index=True)[1]]
        together = same[np.ix_(best, best)]
        return np.where(together.any(axis=1), self._code[best], -1), together

    def dummies(self, repeats: Mask) -> Iterator[tuple[Ints, float]]:
        """Sets of two-valued columns of which at most one is on in any row, each with its weight:
        the entropy of the column that they encode, over the sum of their own entropies."""
        free = [item for item in np.argsort(-self._count, kind="stable") if self._binary[item]]
        while free:
            members = [free.pop(0)]
            for item in np.array(free, np.int64)[self._pairs[members[0], free] == 0]:
                columns = self._column[members]
                expected = self._count[item] * self._count[members].sum() / self._rows
                apart = not self._pairs[item, members].any() and self._column[item] not in columns
                if apart and expected >= 3 and not repeats[self._column[item], columns].any():
                    members.append(item)
            share = self._count[members] / self._rows
            # Flags that are seldom on exclude each other without repeating each other.
            if len(members) > 2 and share.sum() >= 0.5:
                joint = entr(share).sum() + entr(max(1 - share.sum(), 0))
                yield np.sort(self._column[members]), joint / (entr(share) + entr(1 - share)).sum()
                free = [item for item in free if self._column[item] not in self._column[members]]
