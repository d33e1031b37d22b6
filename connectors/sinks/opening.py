"""Chooses the sink for whatever the user passed."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

import pyarrow as pa

from tallytree.connectors.columns import refuse_duplicates, value_type
from tallytree.connectors.databases.connections import is_postgres
from tallytree.connectors.opening import is_instance
from tallytree.connectors.sinks.parquet import parquet_sink
from tallytree.connectors.sinks.sink import Sink
from tallytree.connectors.source import Source
from tallytree.errors import TallytreeError

_CODES = pa.dictionary(pa.int32(), pa.string())
_OTHER_SUFFIXES = {".csv", ".tsv", ".gz", ".xlsx", ".json", ".duckdb", ".ddb", ".db"}


def open_sink(
    target: object,
    schema: pa.Schema,
    *,
    table: str | None = None,
    overwrite: bool = True,
    source: Source | None = None,
) -> AbstractContextManager[Sink]:
    """Write to a Parquet path, or to `table` of a DuckDB path or connection, or of PostgreSQL.

    The output is committed when the block ends without an exception. It never replaces what
    `source` reads. To write into the source's own DuckDB file, open that with `writable=True`.
    """
    refuse_duplicates(schema.names, "The output")
    while source and source.inner:
        source = source.inner
    plain = pa.schema([c.with_type(value_type(c.type)).with_nullable(True) for c in schema])
    connection = is_instance(target, "duckdb", "DuckDBPyConnection")
    if not connection and not isinstance(target, str | os.PathLike):
        raise TallytreeError(
            f"Cannot write to a {type(target).__name__}. Give a path or a DuckDB connection."
        )
    if is_postgres(target):
        from tallytree.connectors.sinks.postgres import postgres_sink

        if table is None:
            raise TallytreeError("Writing to PostgreSQL needs --output-table. Give one.")
        return postgres_sink(str(target), table, plain, overwrite, source)
    if table is not None:
        from tallytree.connectors.sinks.duckdb import table_sink

        return table_sink(target, table, plain, overwrite, source)
    if not isinstance(target, str | os.PathLike):
        raise TallytreeError("Writing to DuckDB needs the name of a table. Give one.")
    if Path(target).suffix.lower() in _OTHER_SUFFIXES:
        raise TallytreeError(
            f"{os.fspath(target)!r} would be a Parquet file. End its name in .parquet, or name a "
            "table to write to DuckDB."
        )
    # A column of codes without nulls is written so, which saves decoding and encoding it.
    coded = pa.schema(
        [
            old if old.type == _CODES and not old.nullable else new
            for old, new in zip(schema, plain, strict=True)
        ]
    )
    return parquet_sink(target, coded, overwrite, source)
