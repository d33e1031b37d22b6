"""Writes a Parquet file under a temporary name, and renames it at the end."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from tallytree.connectors.columns import in_slices
from tallytree.connectors.failures import explained
from tallytree.connectors.files.discovery import OUTPUT_MARK
from tallytree.connectors.sinks.sink import Sink
from tallytree.connectors.source import Source
from tallytree.runtime.atomic import StrPath, check_output, locked, replacing

_GROUP_ROWS = 1 << 20
_GROUP_BYTES = 16 << 20


@contextmanager
def parquet_sink(
    path: StrPath, schema: pa.Schema, overwrite: bool, source: Source | None
) -> Iterator[Sink]:
    check_output(path, overwrite=overwrite, inputs=source.paths if source else ())
    with locked(path), replacing(path) as temporary, pa.OSFile(str(temporary), "w") as file:
        sink = _ParquetSink(file, schema, repr(os.fspath(path)))
        try:
            yield sink
            sink.finish()
        finally:
            sink.abandon()


class _ParquetSink:
    """Collects batches into row groups: the footer, which is held to the end, grows with each."""

    def __init__(self, file: pa.NativeFile, schema: pa.Schema, label: str) -> None:
        self.schema = schema
        self._label = label
        self._held: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0
        # Wide numbers, such as IDs and scores, seldom repeat: hashing them is time lost.
        repeating = [
            c.name for c in schema if c.type not in (pa.int64(), pa.float64(), pa.float32())
        ]
        with self._writing():
            self._writer = pq.ParquetWriter(
                file, schema, use_dictionary=repeating, write_page_checksum=True
            )
            self._writer.add_key_value_metadata({OUTPUT_MARK: b""})

    def write(self, batch: pa.RecordBatch) -> None:
        with self._writing():
            for part in in_slices(batch):
                self._held.append(plain := part.cast(self.schema))
                self._rows += plain.num_rows
                self._bytes += plain.nbytes
                if self._rows >= _GROUP_ROWS or self._bytes >= _GROUP_BYTES:
                    self._flush()

    def finish(self) -> None:
        with self._writing():
            self._flush()
            self._writer.close()

    def abandon(self) -> None:
        """Close the writer without hiding the error that stopped it."""
        with suppress(OSError, pa.ArrowException):
            self._writer.close()
        self._writer.is_open = False  # Or a writer that failed to close tries again when collected.

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_batches(self._held), row_group_size=self._rows)
        self._held, self._rows, self._bytes = [], 0, 0

    def _writing(self) -> AbstractContextManager[None]:
        # OSError is left to `replacing`.
        cure = "Leave out the column that Parquet cannot hold."
        return explained(f"Cannot write {self._label}", cure, (pa.ArrowException,))
