"""From Arrow batches of any size to blocks of arrays, cut at fixed row numbers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tallytree.encoding.codes import Coding, damaged_index, positions, translate
from tallytree.encoding.columns import (
    CATEGORICAL,
    NUMERIC,
    Column,
    Plan,
    as_numbers,
    as_values,
    plain,
)
from tallytree.errors import TallytreeError
from tallytree.runtime.arrays import Codes, Floats, blank, padded
from tallytree.runtime.jit import kernel

MOST_ROWS = 65_536
"""In a block, so that a column's indices fit 16 bits."""

HUGE = 1e140
"""Numbers beyond this are missing, as infinities are: sums of their squares would overflow."""

_IDENTITY = np.arange(MOST_ROWS, dtype=np.uint16)


@dataclass(frozen=True)
class Chunk:
    """Rows as they were read. Row i holds values[j][indices[j][i]] in categorical column j.

    The values may repeat, include null, and include some that no row holds.
    """

    weight: Floats
    values: Sequence[pa.Array]
    indices: Sequence[NDArray[Any]]
    numeric: Sequence[Floats]

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: Any) -> "Chunk":
        indices, numeric = [a[rows] for a in self.indices], [a[rows] for a in self.numeric]
        return Chunk(self.weight[rows], self.values, indices, numeric)

    def compact(self) -> "Chunk":
        """A copy whose size does not depend on how the rows were read."""
        pairs = [distinct(*column) for column in zip(self.values, self.indices, strict=True)]
        values, indices = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        return Chunk(self.weight.copy(), values, indices, [a.copy() for a in self.numeric])

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for a in (self.weight, *self.values, *self.indices, *self.numeric))


@dataclass(frozen=True)
class Block:
    """A chunk packed for kernels, which may overwrite it. Missing numbers are NaN."""

    weight: Floats
    values: Sequence[pa.Array]
    indices: Codes  # (categorical columns, rows or more)
    numeric: Floats  # (numeric columns, rows or more)

    def __len__(self) -> int:
        return len(self.weight)

    def chunk(self) -> Chunk:
        count = len(self)
        indices, numeric = list(self.indices[:, :count]), list(self.numeric[:, :count])
        return Chunk(self.weight, self.values, indices, numeric)


class Converter:
    """Turns the batches of one piece into chunks."""

    def __init__(self, plan: Plan) -> None:
        self._categorical, self._numeric = plan.having(CATEGORICAL), plan.having(NUMERIC)
        self._weight = plan.weight
        self._last: dict[str, tuple[pa.Array, pa.Array]] = {}

    def __call__(self, batch: pa.RecordBatch) -> Chunk:
        coded = [self._coded(batch.column(column.name), column) for column in self._categorical]
        numeric = [as_numbers(batch.column(column.name), column) for column in self._numeric]
        values, indices = [pair[0] for pair in coded], [pair[1] for pair in coded]
        return Chunk(self._weights(batch), values, indices, numeric)

    def _coded(self, array: pa.Array, column: Column) -> tuple[pa.Array, NDArray[Any]]:
        if not isinstance(array, pa.DictionaryArray):
            array = plain(array)
            if pa.types.is_null(array.type) or pa.types.is_nested(array.type):
                array = as_values(array, column)
            array = pc.dictionary_encode(array)
        dictionary, indices = array.dictionary, array.indices
        # The batches of a row group share a dictionary. Handing on one object lets later steps
        # see that at a glance.
        before, values = self._last.get(column.name, (None, None))
        if before is None or not before.equals(dictionary):
            values = as_values(dictionary, column)
            self._last[column.name] = dictionary, values
        if indices.null_count:
            indices = indices.cast(pa.int32()).fill_null(len(dictionary))
            values = pa.concat_arrays([values, pa.nulls(1, values.type)])
        return values, indices.to_numpy()

    def _weights(self, batch: pa.RecordBatch) -> Floats:
        if self._weight is None:
            return np.broadcast_to(1.0, batch.num_rows)
        weight = as_numbers(batch.column(self._weight), Column(self._weight, NUMERIC, "float"))
        if len(bad := weight[~((weight >= 0) & (weight < np.inf))]):
            found = "a missing value" if np.isnan(bad[0]) else f"{bad[0]:g}"
            raise TallytreeError(
                f"The weight column {self._weight!r} holds {found}. "
                "Row weights must be finite and not negative."
            )
        return weight


def cut(
    chunks: Iterable[Chunk],
    position: int,
    room: Callable[[int], int],
    codings: Mapping[int, Coding],
) -> Iterator[Block]:
    """Repack chunks so that a block that starts at row p has room(p) rows, the last one fewer."""
    held: list[Chunk] = []
    wanted = room(position)
    for chunk in chunks:
        while len(chunk) >= wanted:
            block, chunk = pack([*held, chunk[:wanted]], codings), chunk[wanted:]
            position += len(block)
            held, wanted = [], room(position)
            yield block
        if len(chunk):
            held.append(chunk)
            wanted -= len(chunk)
        if len(held) > 64:
            held = [pack(held).chunk()]
    if held:
        yield pack(held)


def pack(chunks: Sequence[Chunk], codings: Mapping[int, Coding] | None = None) -> Block:
    """Join chunks of at most MOST_ROWS rows in all.

    A column whose values are all in its coding gets its codes on the way, which saves a pass.
    """
    codings = codings or {}
    weight = np.concatenate([chunk.weight for chunk in chunks])
    count = len(weight)
    indices = blank((len(chunks[0].values), padded(count)), np.uint16)
    numeric = blank((len(chunks[0].numeric), padded(count)), np.float64)
    indices[:, count:] = numeric[:, count:] = 0
    values = [
        _pack_column(
            [(chunk.values[j], chunk.indices[j]) for chunk in chunks], line, codings.get(j)
        )
        for j, line in enumerate(indices)
    ]
    for j, line in enumerate(numeric):
        np.concatenate([chunk.numeric[j] for chunk in chunks], out=line[:count])
        _drop_huge(line)
    return Block(weight, values, indices, numeric)


def _pack_column(
    parts: list[tuple[pa.Array, NDArray[Any]]], out: Codes, coding: Coding | None
) -> pa.Array:
    values = parts[0][0]
    shared = len(values) <= min(len(out), MOST_ROWS) and all(
        other is values or other.equals(values) for other, _ in parts
    )
    if not shared:
        # With no more values than rows in each part, all of them fit 16 bits.
        parts = [part if len(part[0]) <= len(part[1]) else _used(*part) for part in parts]
        values = pa.concat_arrays([values for values, _ in parts])
    lookup = _IDENTITY
    if coding and not coding.pools:
        codes, whole = coding.lookup(values)
        if whole:
            values, lookup = coding.values, codes
    row = first = 0
    for own, indices in parts:
        translate(indices, lookup[first : first + len(own)], out[row:])
        row, first = row + len(indices), 0 if shared else first + len(own)
    return values


def _used(values: pa.Array, indices: NDArray[Any]) -> tuple[pa.Array, Codes]:
    """Only the values that some row holds, and the indices into those."""
    if len(indices) and not 0 <= indices.min() <= indices.max() < len(values):
        raise damaged_index()
    used = np.zeros(len(values), bool)
    used[indices] = True
    return values.filter(used), (np.cumsum(used) - 1).astype(np.uint16)[indices]


def distinct(values: pa.Array, indices: NDArray[Any]) -> tuple[pa.Array, Codes]:
    """Like `_used`, and each value only once."""
    values, indices = _used(values, indices)
    unique = pc.unique(values)
    return unique, positions(values, unique).astype(np.uint16)[indices]


@kernel
def _drop_huge(numeric: Floats) -> None:
    for i in range(len(numeric)):
        numeric[i] = numeric[i] if abs(numeric[i]) <= HUGE else np.nan
