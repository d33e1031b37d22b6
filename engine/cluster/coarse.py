"""Leaves without the long tails of their columns, on which a search is several times as quick."""

import numpy as np

from tallytree.leaves.stats import Leaves

_MANY_VALUES = 64
_TAIL = 1 / 3
"""The share of a column's rows that its pooled values may hold."""

_TYPICAL = 1 / 4
"""A value that fills this share of a leaf may mark a rare segment, and stays."""

_FEWEST_CELLS = 200_000


def coarse(leaves: Leaves) -> Leaves:
    """The same object, where that would save little."""
    layout, stats, total = leaves.layout, leaves.stats, leaves.total.table[0]
    if stats.counts.nnz < _FEWEST_CELLS:
        return leaves
    cells, rare = stats.counts.tocoo(), np.zeros(len(total), bool)
    for j in np.flatnonzero(np.diff(layout.offsets) > _MANY_VALUES).tolist():
        order = layout.offsets[j] + np.argsort(total[layout.slots(j)], kind="stable")
        rare[order[total[order].cumsum() <= _TAIL * total[order].sum()]] = True
    rare[cells.col[cells.data >= _TYPICAL * stats.weight[cells.row]]] = False
    return leaves.pooling(rare)[0] if rare[cells.col].mean() > 0.2 else leaves
