"""From paths, folders and globs to an ordered list of files, each with its format."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import pyarrow.parquet as pq

from tallytree.connectors.failures import ARROW_ERRORS, explained
from tallytree.errors import TallytreeError
from tallytree.runtime.atomic import StrPath

Format = Literal["Parquet", "DuckDB", "CSV"]

OUTPUT_MARK = b"written by tallytree"
"""A key in the footers of labels and exported leaves, which folders and globs pass over."""

_PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
_CSV_SUFFIXES = {".csv", ".tsv", ".tab", ".psv"}
_TEXT_SUFFIXES = {".txt", ".data", ".dat", ""}
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_PACKED = {".bz2", ".xz", ".zip", ".lz4", ".snappy", ".deflate", ".7z"}
_LOGS = {"a Delta": "_delta_log", "a Hudi": ".hoodie", "an Iceberg": "metadata/*.metadata.json"}
_OTHER_TABLES = {
    b"Obj\x01": "an Avro file",
    b"ARROW1": "an Arrow file",
}
_FOREIGN = {
    **_OTHER_TABLES,
    b'{"': "JSON",
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"SQLite format 3": "an SQLite database",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91AY": "a bzip2 archive",
}
_NULL_PARTITIONS = {"__HIVE_DEFAULT_PARTITION__", "NULL"}  # Hive's spelling and DuckDB's


@dataclass(frozen=True, slots=True)
class DataFile:
    """A file, with the values of the `name=value` folders that it lies in."""

    path: str
    format: Format
    compression: str | None
    partition: dict[str, str | None]


def find_files(names: Sequence[StrPath]) -> list[DataFile]:
    """The files that these names stand for, in order, each once."""
    files: dict[str, DataFile] = {}
    for name in map(os.fsdecode, names):
        with explained(f"Cannot read {name!r}", "Check the path and its permissions."):
            for file in _expand(name):
                files.setdefault(file.path, file)
    if not files:
        where = repr(os.fspath(names[0])) if names else "an empty list"
        raise TallytreeError(
            f"There are no rows in {where}. Give a Parquet, CSV or DuckDB file that is not empty."
        )
    return list(files.values())


def scopes_of(name: StrPath) -> list[str]:
    """For a folder or a glob, a pattern of the real paths that it stands for."""
    path = _absolute(os.fsdecode(name))
    if path.is_dir():
        return [glob.escape(str(path.resolve())) + os.sep + "*"]
    if path.exists():
        return []
    root = next(parent for parent in path.parents if parent.is_dir())
    pattern = str(Path(glob.escape(str(root.resolve())), path.relative_to(root))).replace(
        "**/", "*"
    )
    return [pattern, pattern + os.sep + "*"]


def _expand(name: str) -> list[DataFile]:
    if "://" in name:
        raise TallytreeError(
            f"{name.partition('://')[0]!r} addresses cannot be read directly. Download the data, "
            "or pass a DuckDB connection or an Arrow reader that reads it."
        )
    path = _absolute(name)
    if name and path.is_dir():
        return _tables(_walk(path), path, name)
    if name and path.exists():
        if not path.is_file():
            raise TallytreeError(f"{name!r} is a pipe or a device. Save its rows to a file first.")
        return [_identify(path, path.parent)] if path.stat().st_size else []
    if not glob.has_magic(name):
        raise TallytreeError(f"There is no file or folder {name!r}. Check the path.")
    # The folders that exist are meant literally, even with brackets in their names.
    root = next(parent for parent in path.parents if parent.is_dir())
    pattern = path.relative_to(root)
    matches = glob.glob(str(pattern), root_dir=root, recursive=True)  # noqa: PTH207
    spelt_out = any(map(_is_hidden, pattern.parts))
    paths: set[Path] = set()
    for match in map(Path, matches):
        if spelt_out or not any(map(_is_hidden, match.parts)):
            paths.update(_walk(root / match) if (root / match).is_dir() else [root / match])
    if not paths:
        raise TallytreeError(f"No file matches {name!r}. Check the pattern.")
    return _tables(iter(paths), root, name)


def _absolute(name: str) -> Path:
    """Links keep their own names, unless `..` follows: only the system knows where that leads."""
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - Path's raises on "~$a.csv"
    return path.parent.resolve() / path.name if ".." in path.parts[:-1] else path


def _is_hidden(name: str) -> bool:
    """Writers keep their markers, logs and unfinished work under such names."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:
        return
    for entry in folder.iterdir():
        if not _is_hidden(entry.name):
            yield from _walk(entry, (*above, real)) if entry.is_dir() else [entry]


def _refuse_logged(folder: Path) -> None:
    """In these formats only a log says which files are live."""
    for kind, log in _LOGS.items():
        if any(folder.glob(log)):
            raise TallytreeError(
                f"{str(folder)!r} is {kind} table, whose files include deleted rows. Pass an Arrow "
                "reader of it, or export it to Parquet."
            )


def _tables(paths: Iterator[Path], root: Path, name: str) -> list[DataFile]:
    """The data among these files: a README or a manifest beside the tables is not one."""
    ordered = sorted(paths, key=_natural)
    for folder in {
        above for parent in {p.parent for p in ordered} for above in (parent, *parent.parents)
    }:
        _refuse_logged(folder)
    files = [_identify(path, root) for path in ordered if path.stat().st_size and path.is_file()]
    parquet = [file for file in files if file.format == "Parquet"]
    ours = {file.path for file in parquet if _is_our_output(Path(file.path))}
    text = [file for file in files if file.format == "CSV"]
    csv = [file for file in text if _suffix(file.path) in _CSV_SUFFIXES]
    for file in text:
        _refuse_unread_table(Path(file.path))
    theirs = [file for file in parquet if file.path not in ours]
    if tables := theirs + csv or [f for f in text if _suffix(f.path) in _TEXT_SUFFIXES] or parquet:
        return tables
    if files and Path(name).is_dir():
        raise TallytreeError(f"There are no Parquet or CSV files in {name!r}. Name the file.")
    return files


def _is_our_output(path: Path) -> bool:
    if path.name == "labels.parquet" and path.with_name("segments.model").exists():
        return True
    # A damaged file is no output of ours, and fails when it is read.
    with suppress(*ARROW_ERRORS):
        return OUTPUT_MARK in (pq.read_metadata(path).metadata or ())
    return False


def _refuse_unread_table(path: Path) -> None:
    """Rows in a format that is not read must not be skipped as a README is."""
    *inner, last = [suffix.lower() for suffix in path.suffixes] or [""]
    if last in _PACKED and not _CSV_SUFFIXES.isdisjoint(inner[-1:]):
        raise TallytreeError(f"{str(path)!r} is packed as {last}. Unpack it, or use gzip or zstd.")
    if _head(path).startswith(tuple(_OTHER_TABLES)) or _is_orc(path):
        refuse_foreign(str(path))


def _is_orc(path: Path) -> bool:
    """A header can begin with these letters too, but ORC has them again before its last byte."""
    if not _head(path).startswith(b"ORC"):
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 1))
        return file.read(3) == b"ORC"


def _natural(path: Path) -> list[tuple[list[str | int], str]]:
    """Sorts part-2 before part-10."""
    return [
        ([int(s) if i % 2 else s for i, s in enumerate(re.split(r"([0-9]+)", part))], part)
        for part in path.parts
    ]


def _suffix(path: str) -> str:
    return Path(path.lower().removesuffix(".gz").removesuffix(".zst")).suffix


def _head(path: Path) -> bytes:
    with explained(f"Cannot read {str(path)!r}", "Check its permissions."), path.open("rb") as file:
        return file.read(16)


def _format(path: Path, head: bytes) -> Format:
    # Text can spell a magic too, but not the byte that follows it. Names count as well, so
    # that a damaged file fails, and is not skipped or read as text.
    if (head[8:12] == b"DUCK" and b"\0" in head[12:]) or path.suffix.lower() == ".duckdb":
        return "DuckDB"
    if re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", head) or path.suffix.lower() in _PARQUET_SUFFIXES:
        return "Parquet"
    return "CSV"


def _identify(path: Path, root: Path) -> DataFile:
    head = _head(path)
    compression = next((c for magic, c in _COMPRESSIONS.items() if head.startswith(magic)), None)
    return DataFile(str(path), _format(path, head), compression, _partition(path, root))


def is_duckdb(path: Path) -> bool:
    return _format(path, _head(path)) == "DuckDB"


def refuse_foreign(path: str) -> None:
    """Name the formats that people mistake for tables, which would be read as garbled text."""
    head = _head(Path(path))
    kinds = [kind for magic, kind in _FOREIGN.items() if head.startswith(magic)]
    if kinds := kinds or ["an ORC file"] * _is_orc(Path(path)):
        raise TallytreeError(f"{path!r} is {kinds[0]}. Save the table as Parquet or CSV.")


def _partition(path: Path, root: Path) -> dict[str, str | None]:
    """Folders below the root count, and so does an unbroken chain of them above it.

    A month's folder thus has the same columns alone as it has inside the whole table.
    """
    while "=" in root.name:
        root = root.parent
    pairs = (folder.partition("=") for folder in path.parts[len(root.parts) : -1])
    return {
        unquote(name): None if value in _NULL_PARTITIONS else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }
