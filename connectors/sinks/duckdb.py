"""Writes a DuckDB table in one transaction."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from tallytree.connectors.columns import in_slices, refuse_duplicates
from tallytree.connectors.duckdb.catalog import Catalog, Entry
from tallytree.connectors.duckdb.database import DUCKDB_ERRORS, Connection, Database
from tallytree.connectors.duckdb.relations import RelationSource
from tallytree.connectors.failures import explained
from tallytree.connectors.files.formats import DataFile
from tallytree.connectors.source import Source
from tallytree.errors import TallytreeError
from tallytree.runtime.atomic import check_output, locked, replacing
from tallytree.runtime.stores import is_remote

_INCOMING = "tallytree_incoming"
_COLUMN_MEGABYTES = 16  # A row group is held until it is full, then compressed.


class TableSink:
    """Inserts each batch through one view of itself.

    A view for each batch would keep them all alive until the commit, and a view of a pyarrow
    object makes DuckDB import pandas.
    """

    def __init__(self, cursor: Connection, entry: Entry, schema: pa.Schema, label: str) -> None:
        self._cursor = cursor
        self._entry = entry
        self._label = label
        empty = [pa.nulls(0, column.type) for column in schema]
        self._batch = pa.RecordBatch.from_arrays(empty, schema=schema)

    def create(self, replace: bool) -> None:
        self._cursor.register(_INCOMING, self)
        create = "CREATE OR REPLACE" if replace else "CREATE"
        self._cursor.execute(f"{create} TABLE {self._entry.sql} AS FROM {_INCOMING}")

    def write(self, batch: pa.RecordBatch) -> None:
        with _writing(self._label):
            for part in in_slices(batch):
                self._batch = part.cast(self._batch.schema)
                self._cursor.execute(f"INSERT INTO {self._entry.sql} FROM {_INCOMING}")

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._batch.__arrow_c_stream__()


@contextmanager
def table_sink(
    target: Any, table: str, schema: pa.Schema, overwrite: bool, source: Source | None
) -> Iterator[TableSink]:
    refuse_duplicates(map(str.lower, schema.names), "The output")
    with ExitStack() as stack:
        database = stack.enter_context(_opened(target))
        label = f"table {table!r} of {database.label}"
        with _writing(label):
            catalog = Catalog(database.connection, database.label)
            entry = catalog.place(table)
            exists = entry in catalog.entries
            if exists:
                _check_replaceable(entry, label, overwrite, source)
            # Closing the cursor rolls back whatever was not committed.
            cursor = stack.enter_context(database.cursor(32 + len(schema) * _COLUMN_MEGABYTES))
            cursor.begin()
            sink = TableSink(cursor, entry, schema, label)
            sink.create(replace=exists)
        yield sink
        with _writing(label):
            cursor.commit()


@contextmanager
def _opened(target: Any) -> Iterator[Database]:
    if isinstance(target, Connection):
        yield Database.of(target, writable=True)
        return
    if is_remote(target):
        raise TallytreeError("A DuckDB file cannot be written in a store. Write a Parquet file.")
    check_output(target, overwrite=True)
    path, label = Path(target).expanduser(), repr(os.fspath(target))
    if path.exists():
        # DuckDB would open a Parquet or CSV file as a database in memory, and lose the table.
        if DataFile.at(str(path), {}).format != "DuckDB":
            raise TallytreeError(f"{label} is not a DuckDB file. Choose another path.")
        with closing(Database.open(str(path.absolute()), writable=True)) as database:
            yield database
        return
    with locked(path), replacing(path) as temporary:
        temporary.unlink()  # DuckDB takes an empty file for a damaged one.
        # DuckDB would replay the log of a deleted database of this name into the new one.
        path.with_name(f"{path.name}.wal").unlink(missing_ok=True)
        log = temporary.with_name(f"{temporary.name}.wal")
        try:
            with closing(Database.open(str(temporary), writable=True, label=label)) as database:
                yield database
                # Closing would do this too, but keep quiet about a full disk.
                with _writing(label):
                    database.connection.execute("CHECKPOINT")
        finally:
            log.unlink(missing_ok=True)


def _check_replaceable(entry: Entry, label: str, overwrite: bool, source: Source | None) -> None:
    if entry.is_view:
        raise TallytreeError(f"Cannot write {label}: a view has that name. Choose another.")
    for home, schema, name in source.inputs if isinstance(source, RelationSource) else ():
        same_name = name.lower() == entry.name.lower() and schema in (None, entry.schema)
        if same_name and home in (None, entry.home):
            raise TallytreeError(
                f"Cannot write {label}: it is also the input. Choose another name."
            )
    if not overwrite:
        raise TallytreeError(
            f"The {label} already exists. Pass --overwrite to replace it, or choose another name."
        )


def _writing(label: str) -> AbstractContextManager[None]:
    cure = "Check the name, the free space, and that the database is open for writing."
    return explained(f"Cannot write {label}", cure, DUCKDB_ERRORS)
