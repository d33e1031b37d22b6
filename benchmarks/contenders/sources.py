"""Each source's own library, streaming all the rows and dropping them."""

import os
from collections.abc import Iterator

import pyarrow as pa
from adbc_driver_postgresql import dbapi
from deltalake import DeltaTable
from pyarrow import dataset, fs
from pyiceberg.table import StaticTable

from benchmarks.worker import Clock, Facts


def _batches(source: str) -> Iterator[pa.RecordBatch]:
    if source.startswith("s3://"):
        store = fs.S3FileSystem(
            region="us-east-1", endpoint_override=os.environ["AWS_ENDPOINT_URL"]
        )
        yield from dataset.dataset(source.removeprefix("s3://"), filesystem=store).to_batches()
    elif source.startswith("postgresql://"):
        with dbapi.connect(source) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT * FROM sales")
            yield from cursor.fetch_record_batch()
    elif source.endswith(".metadata.json"):
        yield from StaticTable.from_metadata(source).scan().to_arrow_batch_reader()
    else:
        yield from pa.RecordBatchReader.from_stream(DeltaTable(source).scan())


def own_library(clock: Clock, path: str, source: str | None) -> Facts:
    with clock():
        return {"rows": sum(map(len, _batches(source) if source else ()))}
