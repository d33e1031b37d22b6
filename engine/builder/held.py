"""An epoch's columns in which some value had no code.

They are counted when the epoch ends, so that a value which wins a code by its rows in the epoch is
counted under it.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tallytree.builder.guide import Uncoded
from tallytree.cmtree.sparse import Logged
from tallytree.encoding.dictionary import sizes_of
from tallytree.runtime.arrays import Codes, Floats, Int32s, sums_by


@dataclass
class Held:
    columns: dict[int, list[tuple[Uncoded, Int32s, Floats]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    nbytes: int = 0

    def add(self, uncoded: dict[int, Uncoded], entry: Int32s, weight: Floats) -> None:
        for j, column in uncoded.items():
            if entry.min() < 0:
                column = column._replace(weight=sums_by(column.indices, weight * (entry >= 0)))
            self.columns[j].append((column, entry, weight))
            self.nbytes += column.indices.nbytes + int(sizes_of(column.values).sum())
        self.nbytes += bool(uncoded) * (entry.nbytes + weight.nbytes)

    def seen(self) -> dict[int, tuple[pa.Array, Floats]]:
        return {
            j: (
                pa.concat_arrays([column.values for column, *_ in blocks]),
                np.concatenate([column.weight for column, *_ in blocks]),
            )
            for j, blocks in self.columns.items()
        }

    def coded(self, j: int, codes: Codes) -> list[Logged]:
        """`codes` has a code for each of the values that were `seen`."""
        ends = np.cumsum([len(column.values) for column, *_ in self.columns[j]])
        pairs = zip(self.columns[j], np.split(codes, ends[:-1]), strict=True)
        return [Logged(entry, own.take(c.indices), weight) for (c, entry, weight), own in pairs]
