"""Rows and entries as the kernels see them."""

from typing import NamedTuple

from tallytree.runtime.arrays import Codes, Floats, Ints, Singles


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
