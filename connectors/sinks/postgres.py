"""Writes a PostgreSQL table in one transaction."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from tallytree.connectors.columns import in_slices
from tallytree.connectors.databases.connections import Server, rows_of
from tallytree.connectors.databases.postgres import TYPE_KEY, PostgresSource
from tallytree.connectors.failures import explained
from tallytree.connectors.source import Source
from tallytree.connectors.table_names import checked_parts, identifier
from tallytree.errors import TallytreeError


class _PostgresSink:
    def __init__(self, server: Server, table: str, schema: pa.Schema) -> None:
        self.parts, self._server, self._schema = checked_parts(table)[-2:], server, schema
        self.label = f"table {table!r} of {server.name!r}"
        self.cursor: Any = None

    def write(self, batch: pa.RecordBatch) -> None:
        for part in in_slices(batch):
            self.ingest(part.cast(self._schema), "append")

    def ingest(self, rows: pa.RecordBatch | pa.Table, mode: str) -> None:
        *home, name = self.parts
        with self.writing():
            self.cursor.adbc_ingest(name, rows, mode, db_schema_name=home[0] if home else None)

    def writing(self) -> AbstractContextManager[None]:
        cure = (
            "Check the address, the name, the right to create tables, and that no struct is kept."
        )
        return explained(f"Cannot write {self.label}", cure, self._server.errors)


@contextmanager
def postgres_sink(
    address: str, table: str, schema: pa.Schema, overwrite: bool, source: Source | None
) -> Iterator[_PostgresSink]:
    server = Server.at(address)
    sink = _PostgresSink(server, table, schema)
    name = identifier(*sink.parts)
    with ExitStack() as stack:  # Closing the connection rolls back what was not committed.
        with sink.writing():
            sink.cursor = cursor = stack.enter_context(server.cursor())
            cursor.execute("BEGIN")
            if exists := rows_of(cursor, "SELECT to_regclass($1) IS NOT NULL", name)[0][0]:
                _check_replaceable(cursor, name, sink.label, overwrite, source)
            # Readers of the old table are held up only by the swap at the end.
            final, sink.parts = sink.parts[-1], [*sink.parts[:-1], _unused_name(cursor)]
        sink.ingest(schema.empty_table(), "create")
        yield sink
        with sink.writing():
            alter = f"ALTER TABLE {identifier(*sink.parts)}"
            if casts := ", ".join(_casts(cursor, schema)):
                cursor.execute(f"{alter} {casts}")
            if exists:
                cursor.execute(f"DROP TABLE {name}")
            cursor.execute(f"{alter} RENAME TO {identifier(final)}")
            cursor.execute("COMMIT")


def _unused_name(cursor: Any) -> str:
    return f"tallytree_incoming_{rows_of(cursor, 'SELECT txid_current()')[0][0]}"


def _casts(cursor: Any, schema: pa.Schema) -> Iterator[str]:
    """Kept columns that were read as text get their types back, where this database has them."""
    for field in schema:
        if written := (field.metadata or {}).get(TYPE_KEY):
            known = "SELECT format_type(to_regtype($1), -1)"
            if kind := rows_of(cursor, known, written.decode())[0][0]:
                column = identifier(field.name)
                yield f"ALTER {column} TYPE {kind} USING {column}::{kind}"


def _check_replaceable(
    cursor: Any, name: str, label: str, overwrite: bool, source: Source | None
) -> None:
    if isinstance(source, PostgresSource) and source.reads(cursor, name):
        raise TallytreeError(f"Cannot write {label}: it is also the input. Choose another name.")
    if not overwrite:
        raise TallytreeError(
            f"The {label} already exists. Pass --overwrite to replace it, or choose another name."
        )
