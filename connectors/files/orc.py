"""ORC files."""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow import dataset, orc

from tallytree.connectors.columns import declare
from tallytree.connectors.files.formats import DataFile
from tallytree.connectors.files.parts import StreamedPart


class OrcPart(StreamedPart):
    def __init__(self, found: DataFile) -> None:
        super().__init__(found)
        with self.reading(), found.open() as handle:
            file = orc.ORCFile(handle)
            self.schema, self.rows = declare(file.schema, repr(self.key)), file.nrows

    def read(self, names: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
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
