"""CSV files as a source. Opening reads each once, to count its rows and settle its types."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from tallytree.connectors.columns import rows_per_batch
from tallytree.connectors.csv_layout import CsvOptions, find_layout, parsing
from tallytree.connectors.csv_types import (
    ANY,
    TEXT,
    Form,
    arrow_type,
    choose,
    convert_sql,
    forms_sql,
    mostly_numbers_sql,
    stray_sql,
)
from tallytree.connectors.database import (
    TEXT_BYTES,
    Connection,
    Database,
    identifier,
    literal,
    one_row,
    stream,
)
from tallytree.connectors.discovery import Found, refuse_foreign
from tallytree.connectors.files import FilePart, FileSource
from tallytree.connectors.relations import pick
from tallytree.connectors.source import LocalPiece, Piece, Request
from tallytree.errors import TallytreeError

_FIRST_ROWS = 2048
_READER_MEGABYTES = 64


class CsvPart(FilePart):
    forms: dict[str, Form]
    """The ways in which each column of this file could be read."""
    strays: dict[str, str]
    """For columns of mostly numbers, a value that is none."""

    def __init__(self, found: Found, database: Database, options: CsvOptions) -> None:
        super().__init__(found)
        self._database = database
        with self._cursor(0) as cursor:
            refuse_foreign(self.key)
            self.layout = find_layout(cursor, found, options)
        with self._cursor(len(self.layout.names)) as cursor:
            self._survey(cursor, options)

    def settle(self, readings: Mapping[str, Form]) -> None:
        """Take the readings that suit every file of the source."""
        named = [(index, name) for index, name in enumerate(self.layout.names) if name]
        field = "nullif(ltrim(c{}), '')" if self.layout.spaced else "c{}"
        self._expressions = {n: convert_sql(field.format(i), readings[n]) for i, n in named}
        self.schema = pa.schema([(name, arrow_type(readings[name])) for _, name in named])

    def pieces(self, start: int = 0) -> list[Piece]:
        # One piece: a quoted line break leaves no safe place to start but the top.
        rest = range(start, self.rows)
        return [LocalPiece(partial(self.rows_at, runs=[rest]), len(rest))] if rest else []

    def rows_at(self, request: Request, runs: Sequence[range]) -> Iterator[pa.RecordBatch]:
        names = self.stored(request)
        self.check_unchanged()
        with self._cursor(len(self.layout.names)) as cursor:
            relation = cursor.sql(f"FROM {self._rows_sql}")
            if list(runs) != [range(self.rows)]:
                relation = pick(relation, runs)
            # DuckDB would rename one of two columns that differ only in case.
            select = (
                f"{self._expressions[n]} AS {identifier(str(i))}" for i, n in enumerate(names)
            )
            relation = relation.project(", ".join(select) or "true")
            for batch in stream(relation, rows_per_batch(request, TEXT_BYTES * len(names))):
                yield self.complete(batch.rename_columns(names) if names else batch, request)
        self.check_unchanged()

    def _survey(self, cursor: Connection, options: CsvOptions) -> None:
        call, names = self.layout.call, self.layout.names
        columns = [f"c{index}" for index in range(len(names))]
        # Most text shows itself in the first rows, and need not be matched in the rest.
        head = f"(FROM {call} LIMIT {_FIRST_ROWS})"
        early = one_row(cursor, f"SELECT {_each(forms_sql, columns)} FROM {head}")
        numeric = one_row(cursor, f"SELECT {_each(mostly_numbers_sql, columns)} FROM {head}")
        surveys = [forms_sql(c) if f != 0 else "0" for c, f in zip(columns, early, strict=True)]
        # Spreadsheets pad a table with rows of delimiters. In one column, an empty line is a null.
        filled = f"coalesce({', '.join(columns)}) IS NOT NULL" if len(columns) > 1 else "true"
        echoes = " AND ".join(
            f"{c} = {literal(n)}" for c, n in zip(columns, names, strict=True) if n
        )
        total, self.rows, repeats, *found = one_row(
            cursor,
            f"SELECT count(*), count(*) FILTER ({filled}), count(*) FILTER ({echoes}), "
            f"{', '.join(surveys)} FROM {call}",
        )
        self._rows_sql = call if total == self.rows else f"{call} WHERE {filled}"
        forms = [ANY if value is None else Form(value) for value in found]
        self.forms = {name: form for name, form in zip(names, forms, strict=True) if name}

        self._check_header(forms, repeats if options.header is None else None)
        suspects = [
            (name, column)
            for name, column, form, mostly in zip(names, columns, forms, numeric, strict=True)
            if mostly and form == TEXT
        ]
        self.strays = {}
        if suspects:
            strays = one_row(
                cursor, f"SELECT {_each(stray_sql, dict(suspects).values())} FROM {call}"
            )
            self.strays = {name: s for (name, _), s in zip(suspects, strays, strict=True) if s}

    def _check_header(self, forms: Sequence[Form], repeats: int | None) -> None:
        """Refuse a header that is a title or data. `repeats` is None if the user vouched for it."""
        names = self.layout.names
        line = f"line {self.layout.first_line} of {self.key!r}"
        for index, (name, form) in enumerate(zip(names, forms, strict=True)):
            if not name and form != ANY:
                raise TallytreeError(
                    f"The header on {line} has no name for column {index + 1}. Name it, remove "
                    "the line if it is a title, or pass --no-header."
                )
        if repeats is not None:
            if repeats and len(names) > 1:
                raise TallytreeError(
                    f"The header on {line} comes again as a row. Remove the repeats, or pass "
                    "--no-header if it is data."
                )
            numeric = [name for name, form in self.forms.items() if _holds_numbers(form)]
            if numeric and all(map(_is_number, numeric)):
                raise TallytreeError(
                    f"The header on {line} looks like data: it has {numeric[0]!r} above numbers. "
                    "Pass --no-header if it is data, or --header if not."
                )

    @contextmanager
    def _cursor(self, columns: int) -> Iterator[Connection]:
        with parsing(self.key), self._database.cursor(_READER_MEGABYTES + columns // 4) as cursor:
            yield cursor


class CsvSource(FileSource):
    def __init__(
        self,
        files: Sequence[Found],
        label: str,
        encoding: str | None,
        delimiter: str | None,
        header: bool | None,
    ) -> None:
        self._database = Database.open(":memory:", writable=True)
        self._database.share_work()
        try:
            options = CsvOptions(encoding, delimiter, header)
            parts = [CsvPart(file, self._database, options) for file in files]
        except BaseException:
            self.close()
            raise
        forms: dict[str, Form] = {}
        for part in parts:
            for name, own in part.forms.items():
                forms[name] = forms.get(name, ANY) & own
        distinct = set(forms.values())
        chosen = {name: choose(f, distinct, parts[0].layout.delimiter) for name, f in forms.items()}
        for part in parts:
            part.settle({name: form or TEXT for name, form in chosen.items()})
        ambiguous = {
            name: f"Column {name!r} of {label} has numbers like 1,234 or 1.234, which could be "
            "thousands or decimals. Save them without separators of thousands and with a decimal "
            "point, in a file separated by commas, or leave the column out."
            for name, form in chosen.items()
            if form is None
        }
        super().__init__(parts, label, ambiguous)
        strays = {name: (value, p.key) for p in parts for name, value in p.strays.items()}
        self.notes = [
            f"Column {name!r} is mostly numbers, but is read as text because {path!r} has "
            f"{value[:40]!r} in it."
            for name, (value, path) in strays.items()
        ]

    def close(self) -> None:
        self._database.close()


def _each(aggregate: Callable[[str], str], columns: Iterable[str]) -> str:
    return ", ".join(map(aggregate, columns))


def _holds_numbers(forms: Form) -> bool:
    return bool(forms & (Form.POINT | Form.COMMA)) and not forms & Form.MARKER


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", text) is not None
