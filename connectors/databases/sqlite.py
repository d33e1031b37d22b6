"""SQLite files. A column can hold any mix of types, so all its values have a say in its own."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path

import pyarrow as pa
import xxhash
from sqlglot import exp

from tallytree.connectors.databases.queries import (
    QuerySource,
    is_sorted,
    only_table,
    single_select,
)
from tallytree.connectors.failures import explained
from tallytree.connectors.filters.conditions import parsed
from tallytree.connectors.table_names import identifier
from tallytree.errors import no_such

_TABLES = """
    SELECT name, type FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite^_%' ESCAPE '^'
"""
_STORING_INDEX = """
    SELECT name FROM pragma_index_list(?1)
    WHERE origin = 'pk' AND EXISTS (SELECT 1 FROM pragma_index_info(?1))
"""
"""Only a table WITHOUT ROWID has one."""

_CELLS_AT_ONCE = 100_000
_INTEGER, _REAL, _TEXT, _BLOB = "integer", "real", "text", "blob"
_TYPES = {_INTEGER: pa.int64(), _REAL: pa.float64(), _BLOB: pa.binary(), _TEXT: pa.string()}


class SqliteSource(QuerySource):
    resumable = True  # The fingerprint covers the order of the rows.

    def __init__(self, path: str, table: str | None, query: str | None, where: str | None) -> None:
        self.label, self.paths = repr(path), [path]
        with self._querying():
            address = f"{Path(path).as_uri()}?mode=ro"
            self._connection = sqlite3.connect(address, uri=True, check_same_thread=False)
            self._connection.execute("BEGIN")
            known = dict(self._connection.execute(_TABLES).fetchall())
            if query is None:
                name = self._table(table, known)
                self._ordered = known[name] == "table"
                origin = self._in_stored_order(name) if self._ordered else identifier(name)
                what = f"{known[name]} {name!r} of"
                self.key = f"{Path(path).resolve()}::table {name}"
            else:
                query = single_select(query, "sqlite")
                origin, what = f"({query}\n)", "the query on"
                self.key = f"{Path(path).resolve()}::query {query}"
                self._ordered = is_sorted(query, "sqlite")
            if where is not None:
                self._check_names(where, origin)
                origin = f"(SELECT * FROM {origin} WHERE {where}\n)"
            self.label = f"{what} {self.label}"
            super().__init__(self.label, origin, *self._surveyed(origin))

    def _table(self, name: str | None, known: dict[str, str]) -> str:
        if name is None:
            return only_table([n for n in known if known[n] == "table"] or [*known], self.label)
        if same := [own for own in known if own.lower() == name.lower()]:
            return same[0]
        raise no_such("table", name, self.label, known)

    def _in_stored_order(self, table: str) -> str:
        """An index that covers the chosen columns would give its own order."""
        primary = self._connection.execute(_STORING_INDEX, [table]).fetchone()
        return identifier(table) + (
            f" INDEXED BY {identifier(*primary)}" if primary else " NOT INDEXED"
        )

    def _names(self, origin: str) -> list[str]:
        nothing = self._connection.execute(f"SELECT * FROM {origin} LIMIT 0")
        return [column[0] for column in nothing.description]

    def _check_names(self, where: str, origin: str) -> None:
        """SQLite would take a mistyped name in double quotes for a text."""
        tree, names = parsed(where, "sqlite"), self._names(origin)
        for column in tree.find_all(exp.Column):
            own = column.this.args.get("quoted") and not column.find_ancestor(exp.Select)
            if own and column.name.lower() not in map(str.lower, names):
                raise no_such("column", column.name, self.label, names)

    def _surveyed(self, origin: str) -> tuple[list[pa.Field], dict[str, str]]:
        """Its importer writes an empty text for a missing number."""
        names = self._names(origin)
        kinds = (f"group_concat(DISTINCT typeof(NULLIF({identifier(name)}, '')))" for name in names)
        survey = self._connection.execute(f"SELECT count(*), {', '.join(kinds)} FROM {origin}")
        self.rows, *found = survey.fetchone()
        fields, terms = [], {}
        for name, listed in zip(names, found, strict=True):
            own = {*(listed or "null").split(",")} - {"null"}
            kind = _REAL if own == {_INTEGER, _REAL} else own.pop() if len(own) == 1 else _TEXT
            value = (
                identifier(name) if kind in (_TEXT, _BLOB) else f"NULLIF({identifier(name)}, '')"
            )
            fields.append(pa.field(name, _TYPES[kind]))
            terms[name] = f"CAST({value} AS {kind})"
        return fields, terms

    @property
    def ordered(self) -> bool:
        return bool(self._ordered)

    def fetch(self, sql: str, types: Sequence[pa.DataType], size: int) -> Iterator[pa.RecordBatch]:
        record = pa.struct([(str(j), kind) for j, kind in enumerate(types)])
        for rows in self._rows(sql, min(size, _CELLS_AT_ONCE // len(types))):
            yield pa.RecordBatch.from_struct_array(pa.array(rows, record))

    def _rows(self, sql: str, size: int) -> Iterator[list[tuple[object, ...]]]:
        with self._querying(), closing(self._connection.execute(sql)) as cursor:
            yield from iter(lambda: cursor.fetchmany(size), [])

    def fingerprint(self, columns: Sequence[str]) -> str:
        self._columns.check(columns)
        digest, terms = xxhash.xxh3_128(), ", ".join(map(identifier, sorted(columns)))
        for rows in self._rows(f"SELECT {terms} FROM {self._origin}", 1000):
            digest.update(repr(rows).encode())
        return digest.hexdigest()

    def close(self) -> None:
        self._connection.close()

    def _querying(self) -> AbstractContextManager[None]:
        cure = "Check that it runs in SQLite itself."
        return explained(f"Cannot read {self.label}", cure, (sqlite3.Error,))
