"""Chooses the connector for whatever the user passed."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import Any, TypedDict

import pyarrow as pa

from tallytree.connectors.arrow.frames import open_pandas, open_polars
from tallytree.connectors.arrow.tables import DatasetSource, StreamSource, TableSource
from tallytree.connectors.failures import explained
from tallytree.connectors.files.discovery import DataFile, find_files, scopes_of
from tallytree.connectors.files.parquet import ParquetPart
from tallytree.connectors.files.parts import FileSource
from tallytree.connectors.source import Source
from tallytree.errors import TallytreeError

log = logging.getLogger("tallytree")


class ReadOptions(TypedDict, total=False):
    """How to read a source. `tallytree.summarize` describes them."""

    table: str | None
    query: str | None
    encoding: str | None
    delimiter: str | None
    header: bool | None


def open_source(
    source: object,
    *,
    table: str | None = None,
    query: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    writable: bool = False,
) -> Source:
    """Open files, a DuckDB database or anything that speaks Arrow. An open source is returned.

    `table` or `query` chooses the rows of a DuckDB file or connection. `encoding`, `delimiter`
    and `header` describe CSV files. `writable` opens a DuckDB file so that a sink can write to
    it too, which locks out other processes; other sources ignore it.
    """
    if isinstance(source, Source):
        return source
    if table is not None and query is not None:
        raise TallytreeError("Both a table and a query were given. Choose one.")
    files, label, scopes = _files(source)
    kind = files[0].format if files else None
    database = kind == "DuckDB" or is_instance(source, "duckdb", "DuckDBPyConnection")
    if not database:
        _refuse(label, "a DuckDB database", table=table, query=query)
    if kind != "CSV":
        _refuse(label, "CSV", encoding=encoding, delimiter=delimiter, header=header)

    # DuckDB is imported only where it is used: it takes time and memory.
    if database:
        from tallytree.connectors.duckdb.database import Database
        from tallytree.connectors.duckdb.queries import open_database

        return open_database(
            Database.of(files[0].path if files else source, writable=writable), table, query
        )
    opened: Source
    if kind == "CSV":
        from tallytree.connectors.csv.files import CsvSource
        from tallytree.connectors.csv.text import CsvOptions

        opened = CsvSource(files, label, CsvOptions(encoding, delimiter, header))
        for note in opened.notes:
            log.warning("%s", note)
    elif kind == "Parquet":
        opened = FileSource(map(ParquetPart, files), label, {})
    else:
        return _open_object(source)
    opened.scopes = scopes
    return opened


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` without the import: nothing can be of a class whose module is not loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _files(source: object) -> tuple[list[DataFile], str, list[str]]:
    """The files that a source names, if any, what messages call it, and its `scopes`."""
    names: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        return [], f"a {type(source).__name__}", []
    files = find_files(names)
    first = files[0]
    for other in files[1:]:
        if other.format != first.format or first.format == "DuckDB":
            raise TallytreeError(
                f"Cannot read {first.path!r} ({first.format}) and {other.path!r} ({other.format}) "
                "as one table. Name one DuckDB file, or files of one format, as in '*.parquet'."
            )
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return (
        files,
        repr(os.fspath(names[0])) + more,
        [scope for name in names for scope in scopes_of(name)],
    )


def _refuse(label: str, kind: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise TallytreeError(
                f"The {name} option is for {kind}, which {label} is not. Leave it out."
            )


def _open_object(source: Any) -> Source:
    if is_instance(source, "duckdb", "DuckDBPyRelation"):
        from tallytree.connectors.duckdb.queries import open_relation

        return open_relation(source)
    if is_instance(source, "pandas", "DataFrame"):
        return open_pandas(source)
    if is_instance(source, "polars", "DataFrame"):
        return open_polars(source)
    if is_instance(source, "pyarrow.dataset", "Dataset"):
        return DatasetSource(source)
    name = type(source).__name__
    if not hasattr(source, "__arrow_c_stream__"):
        raise TallytreeError(
            f"Cannot read a {name}. Give paths, a DuckDB connection, a data frame or an Arrow "
            "table or reader."
        )
    with explained(f"Cannot read the {name}", "Give a table with named columns.", (Exception,)):
        if isinstance(source, pa.RecordBatch):
            source = pa.Table.from_batches([source])
        if isinstance(source, pa.Table):
            return TableSource(source, "the Arrow table", {})
        # What knows its shape is in memory, and can share its buffers with a table.
        if hasattr(source, "shape"):
            return TableSource(
                pa.RecordBatchReader.from_stream(source).read_all(), f"the {name}", {}
            )
        return StreamSource(source)
