"""Parsing costs most, so the first parse of a source's files is kept in a temporary file.

The file has no name, so nobody else can open it and it does not outlive the process.
"""

import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import pyarrow as pa

MOST_BYTES = 2 << 30
"""Files whose codes would go beyond this are parsed again in each pass."""


class Kept(NamedTuple):
    start: int
    size: int


class Parsed:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._size, self._lock = 0, threading.Lock()

    def keep(self, batch: pa.RecordBatch) -> Kept | None:
        """None where there is no room."""
        if self._size < MOST_BYTES:
            buffer = pa.BufferOutputStream()
            options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
            with pa.ipc.new_stream(buffer, batch.schema, options=options) as writer:
                writer.write_batch(batch)
            kept, self._size = Kept(self._size, buffer.tell()), MOST_BYTES
            with suppress(OSError):
                if self._file is None:
                    self._file = TemporaryFile(buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                if self._file.write(buffer.getvalue()) == kept.size:
                    self._size = kept.start + kept.size
                    return kept
        return None

    def read(self, kept: Kept, columns: Sequence[int]) -> pa.RecordBatch:
        assert self._file
        with self._lock:
            self._file.seek(kept.start)
            data = self._file.read(kept.size)
        options = pa.ipc.IpcReadOptions(included_fields=[*columns], use_threads=False)
        return pa.ipc.open_stream(data, options=options).read_next_batch()
