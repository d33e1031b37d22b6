"""What CLICK asks of a database, and the answers that leaves give."""

from typing import Protocol

import numpy as np

from tallytree.arrays import Floats, Mask
from tallytree.cluster.click.cliques import to_lifts
from tallytree.cluster.click.effort import Effort
from tallytree.cluster.click.space import Space
from tallytree.cluster.click.table import Table
from tallytree.leaves import Leaves


class Counts(Protocol):
    space: Space
    weight: float
    """Of all rows."""

    lifts: Floats
    """Of each pair of slots."""

    least: float
    """A support below this is no row at all."""

    exact: bool

    def supports(self, boxes: Mask, effort: Effort) -> Floats: ...

    def table_for(self, boxes: Mask) -> Table | None:
        """A table that counts any union or intersection of the boxes; None if it is too large."""


class LeafCounts:
    def __init__(self, leaves: Leaves, space: Space) -> None:
        tallies = leaves.tallies
        self.space, self.weight = space, float(tallies.weight.sum())
        self._table = Table.of_leaves(space.offsets, tallies)
        self.exact = self._table.exact
        pairs = tallies.counts.T @ (tallies.counts / tallies.weight[:, None])
        self.lifts = to_lifts(pairs, space, self.weight)
        # On many columns a millionth of a row would pass for dense, and estimates are seldom 0.
        self.least = min(self.weight / leaves.n_rows, float(np.min(tallies.weight))) / 2

    def supports(self, boxes: Mask, effort: Effort) -> Floats:
        return self._table.supports(boxes, effort)

    def table_for(self, boxes: Mask) -> Table:
        return self._table
