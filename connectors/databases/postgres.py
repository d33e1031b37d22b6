"""PostgreSQL tables, views and queries.

One connection holds a read-only transaction for as long as the source is open. Each pass has a
connection of its own, which takes on that transaction's snapshot.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from tallytree.connectors.columns import BATCH_BYTES, refuse_duplicates
from tallytree.connectors.databases.connections import Server, identity_of, rows_of
from tallytree.connectors.databases.queries import (
    QuerySource,
    is_sorted,
    only_table,
    single_select,
)
from tallytree.connectors.source import Request
from tallytree.connectors.table_names import identifier, split_name
from tallytree.errors import no_such

TYPE_KEY = b"postgres type"
"""In the metadata of a field that was read as text: the type that it has in the database."""

_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_IN_STORED_ORDER = "synchronize_seqscans = off", "max_parallel_workers_per_gather = 0"
_TABLES = """
    SELECT n.nspname::text, c.relname::text, c.relkind IN ('r', 'm', 'p'),
        pg_table_is_visible(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'm', 'p', 'v', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
    ORDER BY 1, 2
"""
_AS_THEY_ARE = {"boolean", "smallint", "integer", "bigint", "real", "double precision", "text"}
_AS_THEY_ARE |= {"bytea", "time without time zone"}
_LISTS = {"text[]", "integer[]", "bigint[]"}
_WRITTEN = "\0as written: "
_REACH = 1_000_000
"""The rows among which a sample is spread. A larger table first draws about so many, by pages."""


class PostgresSource(QuerySource):
    def __init__(
        self, address: str, table: str | None, query: str | None, where: str | None
    ) -> None:
        self._server = Server.at(address)
        with ExitStack() as stack, self._server.querying(repr(self._server.name)):
            self._keeper = cursor = stack.enter_context(self._server.cursor())
            cursor.execute("SET idle_in_transaction_session_timeout = 0")
            cursor.execute(_BEGIN)
            [(self._snapshot,)] = rows_of(cursor, "SELECT pg_export_snapshot()")
            if query is None:
                *parts, self.resumable = self._table(table)
                self._named, name = identifier(*parts), f"table {'.'.join(parts)}"
                label = f"table {parts[1]!r} of {self._server.name!r}"
            else:
                query = single_select(query, "postgres")
                self._named, name = f"({query}\n) AS queried", f"query {query}"
                label = f"the query on {self._server.name!r}"
            self._filter = "" if where is None else f" WHERE ({where}\n)"
            self.key = f"{self._server.name}::{name}"
            self._ordered = query is not None and is_sorted(query, "postgres")
            super().__init__(label, self._named + self._filter, *self._typed(label))
            self.rows, self._versions = self._counted()
            self._closing = stack.pop_all()

    def _table(self, name: str | None) -> tuple[str, str, bool]:
        """Its schema and name, and whether it is stored."""
        entries = rows_of(self._keeper, _TABLES)
        known = {
            (own if seen else f"{at}.{own}"): (at, own, kept) for at, own, kept, seen in entries
        }
        where = repr(self._server.name)
        if name is None:
            return known[only_table([n for n in known if known[n][2]] or [*known], where)]
        for parts in ([name], split_name(name), split_name(name.lower())):
            for at, own, kept, seen in entries:
                if parts == [at, own] or (parts == [own] and seen):
                    return at, own, kept
        raise no_such("table", name, where, known)

    def _typed(self, label: str) -> tuple[list[pa.Field], dict[str, str]]:
        cursor, nothing = (
            self._keeper,
            f"(SELECT * FROM {self._named}{self._filter} LIMIT 0) AS own",
        )
        cursor.execute(f"SELECT * FROM {nothing}")
        names = cursor.fetch_arrow_table().column_names
        refuse_duplicates(names, label)
        # COALESCE gives a domain's base type.
        types = ", ".join(f"pg_typeof(COALESCE({identifier(n)}, NULL))::text" for n in names)
        [kinds] = rows_of(
            cursor, f"SELECT {types} FROM (SELECT) AS one LEFT JOIN {nothing} ON true"
        )
        terms, marks = {}, {}
        for name, kind in zip(names, kinds, strict=True):
            terms[name] = _readable(identifier(name), kind)
            if kind not in _AS_THEY_ARE and not kind.startswith(("date", "timestamp")):
                terms[_WRITTEN + name], marks[name] = f"{identifier(name)}::text", kind
        self._types = marks
        listed = ", ".join(f"{term} AS c{j}" for j, term in enumerate(terms.values()))
        cursor.execute(f"SELECT {listed} FROM {nothing}")
        return [*map(pa.field, terms, cursor.fetch_arrow_table().schema.types)], terms

    def _counted(self) -> tuple[int, str]:
        """A stored row changes its place or its transaction whenever it changes."""
        mark = "hashtidextended(ctid, xmin::text::bigint + tableoid::bigint * 4294967)"
        marks = f"sum({mark})::text" if self.resumable else "''"
        [(rows, versions)] = rows_of(self._keeper, f"SELECT count(*), {marks} FROM {self._origin}")
        return rows, versions

    def fingerprint(self, columns: Sequence[str]) -> str:
        marks = self._versions
        if not self.resumable:
            self._columns.check(columns)
            row = f"ROW({', '.join(map(identifier, sorted(columns)))})::text"
            with self._server.querying(self.label):
                sql = f"SELECT sum(hashtextextended({row}, 0))::text FROM {self._origin}"
                [(marks,)] = rows_of(self._keeper, sql)
        return hashlib.sha256(repr((self.rows, marks)).encode()).hexdigest()[:32]

    @property
    def ordered(self) -> bool:
        return self._ordered

    def as_written(self, name: str) -> pa.Field:
        if name not in self._types or (self._types[name] in _LISTS and self._is_flat(name)):
            return super().as_written(name)
        return pa.field(_WRITTEN + name, pa.string(), metadata={TYPE_KEY: self._types[name]})

    def _is_flat(self, name: str) -> bool:
        """The driver would flatten an array of arrays."""
        nested = f"SELECT FROM (SELECT {identifier(name)} AS a FROM {self._origin}) AS own"
        with self._server.querying(self.label):
            sql = f"SELECT NOT EXISTS ({nested} WHERE array_ndims(a) > 1)"
            return bool(rows_of(self._keeper, sql)[0][0])

    def spread(
        self, origin: str, total: int, request: Request, rows: int
    ) -> Iterator[pa.RecordBatch]:
        if self.resumable and total > _REACH:
            share = 100 * _REACH / total
            origin = f"{self._named} TABLESAMPLE SYSTEM ({share}) REPEATABLE (0){self._filter}"
        return super().spread(origin, min(total, _REACH), request, rows)

    def fetch(self, sql: str, types: Sequence[pa.DataType], size: int) -> Iterator[pa.RecordBatch]:
        with self._server.querying(self.label), self._server.cursor() as cursor:
            cursor.execute(_BEGIN)
            cursor.execute(f"SET TRANSACTION SNAPSHOT '{self._snapshot}'")
            for setting in _IN_STORED_ORDER if self.resumable else ():
                cursor.execute(f"SET {setting}")
            hint = min(BATCH_BYTES, size * len(types) * 16)
            cursor.adbc_statement.set_options(
                **{"adbc.postgresql.batch_size_hint_bytes": str(hint)}
            )
            cursor.execute(sql)
            yield from cursor.fetch_record_batch()

    def reads(self, cursor: Any, table: str) -> bool:
        """Whether it reads this table of the cursor's database, if only through a view."""
        locks = "FROM pg_locks WHERE pid = pg_backend_pid() AND relation = $1::text::oid"
        [(oid,)] = rows_of(cursor, "SELECT to_regclass($1)::oid::text", table)
        same = identity_of(cursor) == identity_of(self._keeper)
        return same and bool(rows_of(self._keeper, f"SELECT 1 {locks}", oid))

    def close(self) -> None:
        self._closing.close()


def _readable(column: str, kind: str) -> str:
    """The driver gives `numeric`, enums and most other types as bytes or as opaque text."""
    if kind in _AS_THEY_ARE | _LISTS:
        return column
    if kind in ("numeric", "money"):
        return f"{column}::numeric::float8"
    if kind == "interval":
        return f"extract(epoch FROM {column})::float8"
    if kind.endswith("[]"):
        return f"{column}::text[]"
    if kind.startswith(("date", "timestamp")) and not kind.endswith("range"):
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    return f"{column}::text"
