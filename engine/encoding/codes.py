"""Turning a block's indices into the codes under which values are counted and scored."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallytree.arrays import Codes, Ints
from tallytree.jit import kernel

OTHER_CODE = 0
"""The code of every value that has none of its own: pooled, or never seen."""


def positions(values: pa.Array, known: pa.Array) -> Ints:
    """Where each value stands among the known ones, or -1. Null matches null."""
    found = pc.index_in(values, value_set=known, skip_nulls=False)
    return np.asarray(found.fill_null(-1).to_numpy(), np.int64)


def offsets_of(sizes: Sequence[int]) -> Ints:
    return np.cumsum([0, *sizes], dtype=np.int64)


def joined(lookups: Sequence[Codes]) -> tuple[Codes, Ints]:
    """One lookup table a column, as the two arrays that `translate` takes."""
    table = np.concatenate([np.empty(0, np.uint16), *lookups])
    return table, offsets_of([len(lookup) for lookup in lookups])


@kernel
def translate(
    indices: Codes, count: int, table: Codes, offsets: Ints, start: int, stop: int
) -> None:
    """Replace the first `count` indices of a range of columns by their codes."""
    for j in range(start, stop):
        line, lookup = indices[j], table[offsets[j] :]
        for row in range(count):
            line[row] = lookup[line[row]]
