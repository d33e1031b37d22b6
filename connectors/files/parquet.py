"""Parquet files, read a row group at a time, with text as dictionary codes where that is safe."""

import sys
from array import array
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tallytree.connectors.columns import declare, rows_per_batch
from tallytree.connectors.files.discovery import DataFile
from tallytree.connectors.files.parts import FilePart
from tallytree.connectors.sampling import cut, within
from tallytree.connectors.source import Piece, Request
from tallytree.errors import TallytreeError
from tallytree.runtime.arrays import memory_pool

_PIECE_ROWS = 65_536  # Smaller row groups are joined into runs of up to this many rows.
_BUFFER_BYTES = 8 << 20  # For all columns. Without a buffer, pyarrow loads whole chunks.
_INT96_UNIT = "us"  # In nanoseconds, Spark's dates beyond 2262 wrap around.
_DICTIONARY_VALUES = 100_000  # For each column.
_DICTIONARY_BYTES = 16 << 20  # For all columns together.


class _Footer(NamedTuple):
    metadata: pq.FileMetaData
    schema: pa.Schema
    leaves: dict[str, list[int]]
    """Each column's chunks in a row group. By name, "a.b" would also select field b of a."""


@lru_cache(maxsize=2)
def _footer(path: str, stamp: tuple[int, int]) -> _Footer:
    """The last footers are kept, or a file of n row groups would parse its footer n times."""
    with pa.OSFile(path) as handle:
        file = pq.ParquetFile(handle, coerce_int96_timestamp_unit=_INT96_UNIT)
        leaves: dict[str, list[int]] = {}
        for index, (name, *_) in enumerate(file.reader.column_paths):
            leaves.setdefault(name, []).append(index)
        return _Footer(file.metadata, file.schema_arrow, leaves)


class ParquetPart(FilePart):
    def __init__(self, found: DataFile) -> None:
        super().__init__(found)
        with self.reading():
            metadata, schema, _ = self.footer()
            # The file's own total can be wrong where those of its row groups are right.
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            self._group_rows = array("q", (group.num_rows for group in groups))
            self.schema = declare(schema, repr(self.key))
        self._footer_bytes: int = metadata.serialized_size
        self.rows = sum(self._group_rows)

    def footer(self) -> _Footer:
        return _footer(self.key, self.stamp)

    def tail_bytes(self) -> int:
        return self._footer_bytes + 8  # Its length and the magic follow the footer.

    def blank(self, names: Collection[str]) -> Collection[str]:
        with self.reading():
            metadata, _, leaves = self.footer()
            groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            return {
                name
                for name in leaves.keys() & names
                if not pa.types.is_nested(self.schema.field(name).type)
                and all(_all_null(group.column(leaves[name][0])) for group in groups)
            }

    def pieces(self, start: int = 0) -> list["ParquetPiece"]:
        pieces: list[ParquetPiece] = []
        for index, rows in enumerate(self._group_rows):
            if start >= rows:
                start -= rows
            elif pieces and pieces[-1].rows + rows <= _PIECE_ROWS:
                pieces[-1].groups.append(index)
                pieces[-1].rows += rows
            else:
                pieces.append(ParquetPiece(self, [index], start, rows - start))
                start = 0
        return pieces

    def rows_at(self, request: Request, runs: Sequence[range]) -> list[pa.RecordBatch]:
        # The rows before a window have to be decoded too, which is far cheaper as codes.
        coded = Request(
            request.columns, frozenset(request.columns), min(request.batch_rows, 16_384)
        )
        pieces = self.pieces()
        starts = accumulate((piece.rows for piece in pieces), initial=0)

        def read(piece: ParquetPiece, start: int) -> list[pa.RecordBatch]:
            batches = cut(piece.stored_batches(coded), within(runs, start, piece.rows))
            # A copy, because a slice would keep its whole batch alive.
            copies = (pa.concat_batches([batch], memory_pool()) for batch in batches)
            return [self.complete(batch, request) for batch in copies]

        with ThreadPoolExecutor(2) as pool:
            return list(chain.from_iterable(pool.map(read, pieces, starts)))


@dataclass
class ParquetPiece(Piece):
    """Consecutive row groups, without their first `skip` rows."""

    part: ParquetPart
    groups: list[int]
    skip: int
    rows: int
    portable = True

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        fitting = None
        for batch in self.stored_batches(request):
            # Most batches are right as they come, and work done here holds up the other threads.
            if fitting is None or not batch.schema.equals(fitting):
                batch = self.part.complete(batch, request)
                fitting = batch.schema
            yield batch

    def stored_batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        """The columns as the file has them."""
        names = self.part.stored(request)
        self.part.check_unchanged()
        with self.part.reading():
            footer = self.part.footer()
            groups = [footer.metadata.row_group(index) for index in self.groups]
            chunks = {
                name: [group.column(leaf) for group in groups for leaf in footer.leaves[name]]
                for name in names
            }
            stored_bytes = sum(c.total_uncompressed_size for cs in chunks.values() for c in cs)
            size = rows_per_batch(request, stored_bytes / (self.skip + self.rows))
            coded = {
                name
                for name in request.as_codes.intersection(names)
                if _has_codes(footer.schema.field(name).type, chunks[name])
            }
            done, outgrown, last_bytes = self.skip, True, 0
            while outgrown:
                outgrown = False
                plain = [name for name in names if name not in coded]
                stream = self._decode(footer, names, coded, size)
                for batch in cut(stream, [range(done, sys.maxsize)]):
                    # The same size means the same dictionaries, which need no second look.
                    fresh = last_bytes != (last_bytes := batch.get_total_buffer_size())
                    _check_text(batch, names if fresh else plain, self.part.key)
                    yield batch
                    done += batch.num_rows
                    # The footer does not tell how far a dictionary will grow, so watch it, and
                    # start again with that column as plain text.
                    if fresh and (large := _outgrown(batch, coded)):
                        coded -= large
                        outgrown = done < self.skip + self.rows
                        break
        if done != self.skip + self.rows:
            raise TallytreeError(
                f"{self.part.key!r} is damaged: a row group has {done:,} rows where its footer "
                f"says {self.skip + self.rows:,}. Write the file again."
            )

    def _decode(
        self, footer: _Footer, names: list[str], coded: set[str], size: int
    ) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(self.part.key) as handle:
            leaves = [leaf for name in names for leaf in footer.leaves[name]]
            reader = pq.ParquetReader(memory_pool())
            reader.open(
                handle,
                metadata=footer.metadata,
                read_dictionary=[footer.leaves[name][0] for name in coded],
                pre_buffer=False,
                coerce_int96_timestamp_unit=_INT96_UNIT,
                buffer_size=max(_BUFFER_BYTES // max(len(leaves), 8), 4096),
                page_checksum_verification=True,
                arrow_extensions_enabled=True,
            )
            yield from reader.iter_batches(size, self.groups, leaves, use_threads=False)


def _check_text(batch: pa.RecordBatch, names: list[str], path: str) -> None:
    """pyarrow takes a writer's word that text is UTF-8, and fails only when it is printed."""
    for name in names:
        column = batch.column(name)
        values = column.dictionary if pa.types.is_dictionary(column.type) else column
        if isinstance(values, pa.StringArray | pa.LargeStringArray):
            try:
                values.validate(full=True)
            except pa.ArrowInvalid as error:
                raise TallytreeError(
                    f"Column {name!r} of {path!r} has text that is not UTF-8. Write it again as "
                    "UTF-8 or as binary, or leave it out."
                ) from error


def _all_null(chunk: pq.ColumnChunkMetaData) -> bool:
    statistics = chunk.statistics
    return not chunk.num_values or (
        statistics is not None and statistics.null_count == chunk.num_values
    )


def _has_codes(kind: pa.DataType, chunks: list[pq.ColumnChunkMetaData]) -> bool:
    """pyarrow gives codes for flat text and bytes, and fails if they are delta-encoded."""
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()) and not any(
        encoding.startswith("DELTA") for chunk in chunks for encoding in chunk.encodings
    )


def _outgrown(batch: pa.RecordBatch, coded: set[str]) -> set[str]:
    """The columns whose dictionaries, copied into every batch, cost more than they save."""
    dictionaries = {name: batch.column(name).dictionary for name in coded}
    sizes = {name: values.get_total_buffer_size() for name, values in dictionaries.items()}
    if sum(sizes.values()) > _DICTIONARY_BYTES:
        return {name for name in coded if sizes[name] * len(coded) > _DICTIONARY_BYTES}
    return {name for name in coded if len(dictionaries[name]) > _DICTIONARY_VALUES}
