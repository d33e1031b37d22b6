"""Arrow IPC files and streams, which Feather files are too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from tallytree.connectors.columns import declare
from tallytree.connectors.files.formats import DataFile
from tallytree.connectors.files.parts import StreamedPart


class ArrowPart(StreamedPart):
    def __init__(self, found: DataFile) -> None:
        super().__init__(found)
        with self.reading():
            with self._reader([]) as reader:
                self.schema = declare(reader.schema, repr(self.key))
            self.rows = sum(map(len, self.read([], 0)))

    def read(self, names: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        with self._reader([*map(self.schema.get_field_index, names)] or [0]) as reader:
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                reader = map(reader.get_batch, range(reader.num_record_batches))
            for batch in reader:
                batch.validate(full=True)  # The reader takes the file's word for its offsets.
                yield batch

    @contextmanager
    def _reader(self, fields: list[int]) -> Iterator[Any]:
        start = pa.ipc.open_file if self.found.head.startswith(b"ARROW1") else pa.ipc.open_stream
        with self.found.open() as file:
            yield start(file, options=pa.ipc.IpcReadOptions(included_fields=sorted(fields)))
