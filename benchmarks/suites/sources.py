"""Summarizing from S3, Delta, Iceberg and PostgreSQL, beside their libraries' own reads."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import page
from benchmarks.bench import Bench
from benchmarks.contenders import ours, sources
from benchmarks.servers import S3Server, running_postgres
from benchmarks.tables import Planted

TABLE = Planted("warehouse", 20_000_000)
TABLES = (TABLE,)
_FILE_ROWS = 1_000_000


def run(bench: Bench) -> Iterator[str]:
    local = bench.measure(ours.summarize_source, TABLE)
    lines = [("a local Parquet file", "", local.seconds, "", local.peak_mb)]
    with (
        tempfile.TemporaryDirectory(dir=bench.work) as folder,
        S3Server() as server,
        mock.patch.dict(os.environ, server.environment),
        running_postgres() as database,
    ):
        places = _stored(bench.path(TABLE), folder, server.bucket("lake"), database)
        for name, source in places.items():
            repeats = 1 if name == "PostgreSQL" else 3
            own, found = (
                bench.measure(contender, TABLE, repeats, 300, source=source)
                for contender in (sources.own_library, ours.summarize_source)
            )
            assert own["rows"] == found["rows"] == local["rows"]
            longer = max(own.seconds, local.seconds)
            lines.append((name, own.seconds, found.seconds, found.seconds / longer, found.peak_mb))
    header = "source", "its library's read, s", "summarize, s", "÷ the longer of that and local"
    yield page.table((*header, "peak MB"), lines)


def _stored(path: Path, folder: str, bucket: str, database: str) -> dict[str, str]:
    from adbc_driver_postgresql import dbapi
    from deltalake import write_deltalake
    from pyarrow.fs import S3FileSystem
    from pyiceberg.catalog.sql import SqlCatalog

    file = pq.ParquetFile(path)
    schema = pa.schema([field for field in file.schema_arrow if field.name != "truth"])
    store = S3FileSystem(region="us-east-1", endpoint_override=os.environ["AWS_ENDPOINT_URL"])
    catalog = SqlCatalog("lake", uri="sqlite:///:memory:", warehouse=f"file://{folder}")
    catalog.create_namespace("shop")
    iceberg = catalog.create_table("shop.sales", schema)
    with dbapi.connect(database, autocommit=True) as connection, connection.cursor() as cursor:
        for number, batch in enumerate(file.iter_batches(_FILE_ROWS, columns=schema.names)):
            rows = pa.table(batch)
            pq.write_table(rows, f"lake/sales/{number}.parquet", filesystem=store)
            write_deltalake(f"{folder}/delta", rows, mode="append")
            iceberg.append(rows)
            cursor.adbc_ingest("sales", rows, "create_append")
        cursor.execute("VACUUM ANALYZE sales")
    return {
        "S3 (moto)": f"{bucket}/sales",
        "Delta": f"{folder}/delta",
        "Iceberg": iceberg.metadata_location.removeprefix("file://"),
        "PostgreSQL": database,
    }
