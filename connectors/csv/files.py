"""CSV files as a source. Opening reads each once, to count its rows and settle its types."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from tallytree.connectors.columns import rows_per_batch
from tallytree.connectors.csv.layout import CsvOptions, find_layout, parsing
from tallytree.connectors.csv.survey import check_header, survey
from tallytree.connectors.csv.types import (
    ANY,
    TEXT,
    Form,
    arrow_type,
    choose,
    convert_sql,
)
from tallytree.connectors.duckdb.database import (
    TEXT_BYTES,
    Connection,
    Database,
    identifier,
    stream,
)
from tallytree.connectors.duckdb.relations import pick
from tallytree.connectors.files.discovery import DataFile, refuse_foreign
from tallytree.connectors.files.parts import FilePart, FileSource
from tallytree.connectors.source import LocalPiece, Piece, Request

_READER_MEGABYTES = 64


class CsvPart(FilePart):
    def __init__(self, found: DataFile, database: Database, options: CsvOptions) -> None:
        super().__init__(found)
        self._database = database
        with self._cursor(0) as cursor:
            refuse_foreign(self.key)
            self.layout = find_layout(cursor, found, options)
        with self._cursor(len(self.layout.names)) as cursor:
            self.survey = survey(cursor, self.layout)
        check_header(self.key, self.layout, self.survey, vouched=options.header is not None)
        self.rows = self.survey.rows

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
            relation = cursor.sql(f"FROM {self.survey.rows_sql}")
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

    @contextmanager
    def _cursor(self, columns: int) -> Iterator[Connection]:
        with parsing(self.key), self._database.cursor(_READER_MEGABYTES + columns // 4) as cursor:
            yield cursor


class CsvSource(FileSource):
    def __init__(
        self,
        files: Sequence[DataFile],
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
            for name, own in zip(part.layout.names, part.survey.forms, strict=True):
                forms[name] = forms.get(name, ANY) & own
        distinct = set(forms.values())
        delimiter = parts[0].layout.delimiter
        self._files = parts
        self._readings = {name: choose(f, distinct, delimiter) for name, f in forms.items()}
        self._settle(label)
        non_numbers = {
            name: (value, p.key) for p in parts for name, value in p.survey.non_numbers.items()
        }
        self.notes = [
            f"Column {name!r} is mostly numbers, but is read as text because {path!r} has "
            f"{value[:40]!r} in it."
            for name, (value, path) in non_numbers.items()
        ] + [
            f"In {part.key!r}, the {part.survey.misfit}. It is counted as data."
            for part in parts
            if part.survey.misfit
        ]

    def _settle(self, label: str) -> None:
        for part in self._files:
            part.settle({name: form or TEXT for name, form in self._readings.items()})
        ambiguous = {
            name: f"Column {name!r} of {label} has numbers like 1,234 or 1.234, which could be "
            "thousands or decimals. Save them without separators of thousands and with a decimal "
            "point, in a file separated by commas, or leave the column out."
            for name, form in self._readings.items()
            if form is None
        }
        super().__init__(self._files, label, ambiguous)

    def expect_text(self, names: Collection[str]) -> None:
        if guessed := [name for name in names if self._readings.get(name, TEXT) != TEXT]:
            self._readings |= dict.fromkeys(guessed, TEXT)
            self._settle(self.label)

    def close(self) -> None:
        self._database.close()
