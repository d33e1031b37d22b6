"""Temporary files for what a pass cannot finish. They have no name, so nothing outlives them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from tallytree.runtime.arrays import Codes, Floats, Ints
from tallytree.runtime.atomic import Where, writing


class NearRows(NamedTuple):
    """Those rows of a batch that may be in a rare group."""

    places: Ints
    weight: Floats
    codes: Codes
    raw: Floats


class Spool:
    """Write all the batches first, and then read them as often as need be."""

    def __init__(self, labels: IO[bytes], near: IO[bytes]) -> None:
        self._labels, self._near, self._count = labels, near, 0
        self._empty: list[int] = []
        self._writer: pa.RecordBatchStreamWriter | None = None

    def write(self, labels: pa.RecordBatch, near: NearRows | None, empty: int) -> None:
        """`empty` rows only hold a place, and need no key."""
        self._empty.append(empty)
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        self._writer = self._writer or pa.ipc.new_stream(
            self._labels, labels.schema, options=options
        )
        self._writer.write_batch(labels)
        self._count += near is not None
        for array in near or ():
            np.save(self._near, array)

    def labels(self) -> Iterator[pa.RecordBatch]:
        self._labels.seek(0)
        yield from pa.ipc.open_stream(self._labels)

    def keys(self) -> Iterator[pa.Array]:
        for batch, empty in zip(self.labels(), self._empty, strict=True):
            keys = batch.column(0)
            yield keys.drop_null() if keys.null_count == empty > 0 else keys

    def near(self) -> Iterator[NearRows]:
        self._near.seek(0)
        for _ in range(self._count):
            yield NearRows(*(np.load(self._near) for _ in NearRows._fields))


@contextmanager
def spooling(beside: Where) -> Iterator[Spool]:
    """On the disk of a local folder, since the system's own temporary folder may be in memory."""
    folder = beside if isinstance(beside, Path) else None
    with writing(beside), TemporaryFile(dir=folder) as labels, TemporaryFile(dir=folder) as near:
        yield Spool(labels, near)
