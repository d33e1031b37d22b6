"""ORC files.

pyarrow reads their timestamps as nanoseconds, which reach only from 1677 to 2262. Warehouses write
9999-12-31 for "never", so timestamps are given in microseconds unless they have finer digits.
"""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow import dataset, orc

from tallytree.connectors.columns import BATCH_BYTES, declare
from tallytree.connectors.files.formats import DataFile
from tallytree.connectors.files.parts import StreamedPart
from tallytree.errors import needed

_FIRST_ROWS, _BATCH_ROWS = 256, 16_384


class OrcPart(StreamedPart):
    def __init__(self, found: DataFile) -> None:
        super().__init__(found)
        self._distant: set[str] = set()
        """The columns with timestamps that pyarrow cannot read."""
        with self.reading():
            with found.open() as handle:
                file = orc.ORCFile(handle)
                stored, self.rows = declare(file.schema, repr(self.key)), file.nrows
            self.schema = pa.schema(map(self._surveyed, stored))

    def _surveyed(self, field: pa.Field) -> pa.Field:
        if (coarse := _in_microseconds(field)) == field:
            return field
        try:
            fitting = [_fits(b[0], coarse.type) for b in self._decoded([field.name], _BATCH_ROWS)]
        except pa.ArrowInvalid as error:
            if "out of range" not in str(error):
                raise
            self._distant.add(field.name)
            return coarse
        return coarse if all(fitting) else field

    def read(self, names: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        near = [name for name in names if name not in self._distant]
        # The footer does not tell how long texts and lists are, so the first rows must.
        first = next(self._decoded(near, _FIRST_ROWS), None)
        row_bytes = first.nbytes / len(first) if first else 0
        batches = self._decoded(near, min(batch_rows, int(BATCH_BYTES / (row_bytes + 1)) + 1))
        if not (distant := [name for name in names if name in self._distant]):
            yield from batches
            return
        purpose = f"Column {distant[0]!r} of {self.key!r}, with times before 1677 or after 2262,"
        pyorc, kind = needed("pyorc", "orc", purpose), pa.struct(map(self.schema.field, distant))
        with self.found.open() as handle:
            reader = pyorc.Reader(handle, column_names=distant, struct_repr=pyorc.StructRepr.DICT)
            for batch in filter(len, batches):
                more = pa.array(reader.read(len(batch)), kind).flatten()
                yield pa.record_batch([*batch.columns, *more], [*batch.schema.names, *distant])

    def _decoded(self, names: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        if not names:  # pyarrow would decode every column.
            for start in range(0, self.rows, batch_rows):
                yield pa.record_batch({"": pa.nulls(min(batch_rows, self.rows - start))}).select([])
            return
        # `ORCFile` would decode a whole stripe at once.
        with self.found.open() as handle:
            yield from (
                dataset.OrcFileFormat()
                .make_fragment(handle)
                .to_batches(
                    columns={name: dataset.field(name) for name in names},
                    batch_size=batch_rows,
                    batch_readahead=1,
                    use_threads=False,
                )
            )


def _in_microseconds(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_timestamp(kind):
        kind = pa.timestamp("us", kind.tz)
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_in_microseconds, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_in_microseconds(kind.key_field), _in_microseconds(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_in_microseconds(kind.value_field))
    return field.with_type(kind)


def _fits(values: pa.Array, kind: pa.DataType) -> bool:
    try:
        values.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True
