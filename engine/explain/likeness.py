"""How far the rows of two models' segments differ, column by column.

The two may come from different summaries, with their own codes and scales. Values are therefore
lined up by what they are, and the newer numbers are carried over to the older scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tallytree.arrays import Floats, ratio
from tallytree.birch.features import MEAN, SCALED_MEAN, SCALED_SQUARES, SEEN, SQUARES
from tallytree.encoding.columns import Column
from tallytree.encoding.scale import rescale
from tallytree.explain.wording import RARE, label
from tallytree.leaves import membership
from tallytree.segments import Segments


@dataclass(frozen=True)
class Side:
    """One model's rows in one column: a line for each segment, and last one for all rows."""

    counts: Floats
    """By value; for numbers, those missing and those present."""

    moments: Floats | None = None


@dataclass(frozen=True)
class Shared:
    """A column that both models hold in the same role."""

    column: Column
    clustered: bool
    labels: list[str]
    old: Side
    new: Side

    def distances(self, one: Side, other: Side) -> Floats:
        """Between the lines of two sides: minus the log of their Bhattacharyya overlap."""
        roots = [np.sqrt(ratio(s.counts, s.counts.sum(axis=1)[:, None])) for s in (one, other)]
        if one.moments is None or other.moments is None:
            return _distance(roots[0] @ roots[1].T)
        # Without a floor, two constants that differ by a rounding error would have no overlap.
        floor = 1e-4 * sum(_variance(s.moments)[-1] for s in (one, other) if s.moments is not None)
        a, b = _variance(one.moments)[:, None] + floor, _variance(other.moments) + floor
        a, b = np.maximum(a, 1e-150), np.maximum(b, 1e-150)
        gaps = (one.moments[:, [SCALED_MEAN]] - other.moments[:, SCALED_MEAN]) / np.sqrt(a + b)
        apart = np.minimum(np.abs(gaps), 50) ** 2 / 4 + np.log((a + b) / 2 / a**0.5 / b**0.5) / 2
        missing, present = (np.outer(roots[0][:, i], roots[1][:, i]) for i in (0, 1))
        return _distance(missing + present * np.exp(-apart))


def _distance(overlap: Floats) -> Floats:
    return np.asarray(-np.log(np.clip(overlap, 1e-300, 1)))


def _variance(moments: Floats) -> Floats:
    return ratio(moments[:, SCALED_SQUARES], moments[:, SEEN])


def shared_columns(old: Segments, new: Segments) -> Iterator[Shared]:
    before, after = old.leaves.layout, new.leaves.layout
    clustered = {*old.active.layout.plan.read} & {*new.active.layout.plan.read}
    texts = {column.name: j for j, column in enumerate(after.texts)}
    for i, column in enumerate(before.texts):
        if (j := texts.get(column.name)) is not None:
            yield Shared(column, column.name in clustered, *_lined_up((old, i), (new, j)))
    numbers = {column.name: j for j, column in enumerate(after.numbers)}
    for i, column in enumerate(before.numbers):
        if (j := numbers.get(column.name)) is not None:
            first, second = _moments(old, i), _moments(new, j)
            scales = after.scale.take(np.array([j])), before.scale.take(np.array([i]))
            if scales[0].gain or scales[1].gain:
                # A skewed column's scaled moments say more than those in the user's units.
                rescale(second[None], *scales)
            else:
                for cells in (first, second):
                    cells[:, [SCALED_MEAN, SCALED_SQUARES]] = cells[:, [MEAN, SQUARES]]
            sides = _numeric(old, first), _numeric(new, second)
            yield Shared(column, column.name in clustered, ["missing", "present"], *sides)


def _moments(segments: Segments, j: int) -> Floats:
    return np.vstack([segments.tallies.moments[:, j], segments.total.moments[:, j]])


def _numeric(segments: Segments, moments: Floats) -> Side:
    missing = np.append(segments.tallies.weight, segments.total.weight) - moments[:, SEEN]
    return Side(np.column_stack([np.maximum(missing, 0), moments[:, SEEN]]), moments)


def _lined_up(*pair: tuple[Segments, int]) -> tuple[list[str], Side, Side]:
    """A value that one model may have pooled with its rare ones is pooled for both."""
    own = [[RARE, *map(label, s.leaves.layout.values[j].to_pylist())] for s, j in pair]
    counts = [
        np.vstack([s.tallies.counts, s.total.counts])[:, s.leaves.layout.slots(j)] for s, j in pair
    ]
    limits = [{*names} for names, table in zip(own, counts, strict=True) if table[-1, 0] > 0]
    labels = [name for name in dict.fromkeys(own[0] + own[1]) if all(name in s for s in limits)]
    place = {name: index for index, name in enumerate(labels)}
    first, second = (
        Side(table @ membership(np.array([place.get(n, 0) for n in names]), len(labels)).T)
        for names, table in zip(own, counts, strict=True)
    )
    return labels, first, second
