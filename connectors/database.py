"""DuckDB connections: ours, held to little memory, and the user's, left as they are."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import duckdb
import pyarrow as pa

from tallytree.connectors.failures import ARROW_ERRORS, cause_of, explained
from tallytree.errors import TallytreeError

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation

DUCKDB_ERRORS = (duckdb.Error, *ARROW_ERRORS)
TEXT_BYTES = 40  # What a short text costs in a batch, whose buffers grow by doubling.
_LEAST_MEGABYTES = 32
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,  # A query then runs on its caller's thread, and the callers are several.
    "memory_limit": f"{_LEAST_MEGABYTES}MiB",
    # The default is beside the database, which may be read-only. DuckDB makes the folder when it
    # first spills, and removes it on closing.
    "temp_directory": str(Path(tempfile.gettempdir()) / f"tallytree-{token_hex(8)}"),
}


class Database:
    """A connection, and cursors on it that do not disturb each other."""

    def __init__(
        self, connection: Connection, label: str, *, opened: bool = False, tuned: bool = False
    ) -> None:
        self.connection = connection
        self.label = label
        self._opened = opened
        self._tuned = tuned
        self._lock = threading.Lock()
        self._reserved = 0
        self._limit = _LEAST_MEGABYTES

    @classmethod
    def of(cls, target: Any, *, writable: bool) -> "Database":
        """The user's connection as it is, or a path opened."""
        if isinstance(target, Connection):
            return cls(target, "the DuckDB connection")
        return cls.open(target, writable=writable)

    @classmethod
    def open(cls, path: str, *, writable: bool, label: str | None = None) -> "Database":
        """Open a file, or ":memory:". Only a writable one is created if it is missing."""
        label = label or repr(path)
        # DuckDB shares one instance of a file within a process, and only with equal settings. So
        # if the caller has the file open already, join their instance as it is.
        attempts = [(not writable, _CONFIG), (False, {}), (not writable, {})]
        for read_only, config in attempts:
            try:
                connection = duckdb.connect(path, read_only=read_only, config=config)
            except duckdb.ConnectionException:
                continue
            except DUCKDB_ERRORS as error:
                cure = (
                    "Close the other program that has it open."
                    if "lock" in str(error)
                    else "Check that it is a whole DuckDB file that you have permission to use."
                )
                raise TallytreeError(f"Cannot open {label}: {cause_of(error)}. {cure}") from error
            return cls(connection, label, opened=True, tuned=bool(config))
        raise TallytreeError(
            f"{label} is already open in this process with other settings, such as read-only. "
            "Close that connection, or pass it in place of the path."
        )

    @contextmanager
    def cursor(self, megabytes: int = 0) -> Iterator[Connection]:
        """A cursor for work that pins this much memory, for which our limit rises if it must."""
        with self._lock:
            cursor = self.connection.cursor()
            self._reserved += megabytes
            if self._tuned and self._reserved > self._limit:
                self._limit = self._reserved
                cursor.execute(f"SET memory_limit = '{self._limit}MiB'")
        try:
            if self._tuned:
                cursor.execute("SET enable_progress_bar = false; SET streaming_buffer_size = '1MB'")
            yield cursor
        finally:
            with self._lock:
                self._reserved -= megabytes
            cursor.close()

    def share_work(self) -> None:
        """Give our connection a second thread, for rows that only one caller can read."""
        if self._tuned:
            self.connection.execute("SET threads = 2")

    def close(self) -> None:
        if self._opened:
            self.connection.close()


def querying(label: str) -> AbstractContextManager[None]:
    """Explain DuckDB's errors in reading what `label` names."""
    return explained(
        f"Cannot read {label}",
        "Check that it can be read in DuckDB itself; if memory ran out, pass a connection of "
        "your own, which keeps its limit.",
        DUCKDB_ERRORS,
    )


def stream(relation: Relation, batch_rows: int) -> Iterator[pa.RecordBatch]:
    """A relation's rows. `execute` in place of a relation would hold the whole result."""
    reader = relation.to_arrow_reader(batch_rows)
    try:
        yield from reader
    finally:
        # An open result blocks its connection.
        with suppress(*DUCKDB_ERRORS):
            reader.close()


def one_row(connection: Connection, sql: str) -> tuple[Any, ...]:
    return connection.sql(sql).fetchall()[0]


def identifier(*names: str) -> str:
    """A quoted name, qualified if it has several parts."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
