"""Where a CSV file's table starts and what its columns are called, as one `read_csv` call.

DuckDB's sniffer gives the delimiter and nothing else. Left to choose the rest, it takes a ragged
row for the header and drops all before it, or takes `#` for a comment and `'` for a quote.
"""

import codecs
import csv
import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import duckdb

from tallytree.connectors.columns import refuse_duplicates
from tallytree.connectors.duckdb.database import DUCKDB_ERRORS, Connection, literal
from tallytree.connectors.failures import explained
from tallytree.connectors.files.discovery import DataFile
from tallytree.errors import TallytreeError

_HEAD_LINES = 50
_QUOTING = """quote = '"', escape = '"', comment = ''"""
_BUFFER_BYTES = 4 << 20  # Twice the longest line. DuckDB holds several, of 32 MB by default.
_ENCODINGS = {
    "utf-8": "utf-8",
    "utf-8-sig": "utf-8",
    "ascii": "utf-8",
    "iso8859-1": "latin-1",
    "utf-16": "utf-16",
    "utf-16-le": "utf-16",
}
_FAULTS = {
    r"Expected Number of Columns: (\d+) Found: (\d+)": (
        "it has {1} fields where the table has {0}. Mend or remove it and any notes around the "
        "table, or pass the right --delimiter"
    ),
    r"unterminated quote": 'a quote is not closed. Close it, and write a quote in a value as ""',
    r"not (\S+) encoded": (
        "it is not {0} text. Pass its --encoding (utf-8, utf-16 or latin-1), or save it as UTF-8"
    ),
    r"does not support the encoding": (
        "the encoding is not one of utf-8, utf-16 and latin-1. Pass one of those, or save the file "
        "as UTF-8"
    ),
    r"Maximum line size": "it is longer than 2 MB. Look for a quote that is not closed",
    r"state machine reached an invalid state": (
        "its line endings are mixed, or a quote is misplaced. Save it again as plain CSV"
    ),
}


@dataclass(frozen=True)
class CsvOptions:
    encoding: str | None
    delimiter: str | None
    header: bool | None


@dataclass(frozen=True)
class CsvLayout:
    call: str
    """Reads every field as text, into columns c0, c1 and so on."""
    names: list[str]
    """Empty where the header has no name."""
    delimiter: str
    spaced: bool
    """Whether a space follows each delimiter."""
    first_line: int


def find_layout(cursor: Connection, found: DataFile, options: CsvOptions) -> CsvLayout:
    encoding = _encoding(options.encoding or "utf-8")
    file = (
        f"{literal(glob.escape(found.path))}, compression = {literal(found.compression)}, "
        f"encoding = {literal(encoding)}, buffer_size = {_BUFFER_BYTES}"
    )
    head = cursor.sql(
        f"FROM read_csv({file}, auto_detect = false, header = false, delim = chr(1), quote = '', "
        f"escape = '', strict_mode = false, columns = {{line: 'VARCHAR'}}) LIMIT {_HEAD_LINES}"
    ).fetchall()
    lines = [line or "" for line, *_ in head]
    if options.delimiter:
        delimiter = options.delimiter.replace("\\t", "\t")
    else:
        _refuse_two_delimiters(lines, found.path)
        delimiter = _sniff(cursor, file)
    header = options.header is not False
    skip, cells = _first_row(lines, delimiter, header)
    names = [
        cell.strip().strip('"') if header else f"column{index}" for index, cell in enumerate(cells)
    ]
    if len(names) > 1 and not names[0]:
        names[0] = "column0"  # pandas and R leave their row numbers unnamed.
    try:
        refuse_duplicates(filter(None, names), repr(found.path))
    except TallytreeError as error:
        raise TallytreeError(f"{error} If its first line is data, pass --no-header.") from None
    spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(names)))
    call = (
        f"read_csv({file}, auto_detect = false, hive_partitioning = false, {_QUOTING}, "
        f"delim = {literal(delimiter)}, skip = {skip}, header = {header}, columns = {{{columns}}})"
    )
    return CsvLayout(call, names, delimiter, spaced, skip + 1)


def _encoding(name: str) -> str:
    """DuckDB knows each encoding by one spelling."""
    with suppress(LookupError):
        return _ENCODINGS.get(codecs.lookup(name).name, name)
    return name


def _sniff(cursor: Connection, file: str) -> str:
    """Ask strictly first, though a title or a ragged row then looks like a single column."""
    for leniency in (
        "skip = 0",
        "null_padding = false",
        "null_padding = true",
        "ignore_errors = true",
    ):
        # Whatever stops the sniffer stops the read too, which then names the line.
        with suppress(duckdb.InvalidInputException):
            ((delimiter, width),) = cursor.sql(
                f"SELECT Delimiter, len(Columns) FROM sniff_csv({file}, {_QUOTING}, {leniency}, "
                "all_varchar = true, sample_size = 2048)"
            ).fetchall()
            if width > 1:
                return str(delimiter)
    return ","


def _refuse_two_delimiters(lines: list[str], path: str) -> None:
    """The sniffer takes either in silence, as with decimal commas between semicolons."""
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines if line.strip()]
    counts = {mark: [line.count(mark) for line in bare] for mark in ",;\t"}
    fitting = [mark for mark, seen in counts.items() if seen[1:] and min(seen) == max(seen) > 0]
    if len(fitting) > 1:
        raise TallytreeError(
            f"The lines of {path!r} split evenly at both {fitting[0]!r} and {fitting[1]!r}. "
            f"Say which separates the columns, as in --delimiter {fitting[1]!r}."
        )


def _first_row(lines: list[str], delimiter: str, header: bool) -> tuple[int, list[str]]:
    """How many lines lie above the table, and the cells of its first row."""
    # The csv module takes only a delimiter of one character.
    reader = csv.reader((line.replace(delimiter, "\1") + "\n" for line in lines), delimiter="\1")
    rows, start = [], 0
    with suppress(csv.Error):
        for cells in reader:
            if "".join(cells).strip():
                rows.append((start, [cell.replace("\1", delimiter) for cell in cells]))
            start = reader.line_num
    if not rows:
        return len(lines), ["column0"]
    if header and len(rows[-1][1]) > 1:
        for start, cells in rows:
            # A title fills only its first cell. In two columns, that may be a header's gap.
            if "".join(cells[1:]).strip() or (len(cells) == 2 and cells != ["sep=", ""]):
                return start, cells
    return rows[0]


@contextmanager
def parsing(path: str) -> Iterator[None]:
    """Turn DuckDB's page of advice, about options that we do not offer, into one line."""
    cure = "Check that it is a whole CSV file, and its --delimiter and --encoding."
    with explained(f"Cannot read {path!r} as CSV", cure, DUCKDB_ERRORS):
        try:
            yield
        except DUCKDB_ERRORS as error:
            line = re.search(r"Error on Line: (\d+)", str(error))
            where = f"line {line[1]} of {path!r}" if line else repr(path)
            for pattern, fault in _FAULTS.items():
                if match := re.search(pattern, str(error)):
                    message = f"Cannot read {where}: {fault.format(*match.groups())}."
                    raise TallytreeError(message) from error
            raise
