"""CSV files as a source. Opening reads each once, to count its rows and settle its types."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tallytree.connectors.columns import rows_per_batch
from tallytree.connectors.csv.readings import TEXT, Evidence, converted, type_of
from tallytree.connectors.csv.survey import filled, survey
from tallytree.connectors.csv.text import CsvOptions, CsvText
from tallytree.connectors.files.formats import DataFile
from tallytree.connectors.files.parts import FilePart, FileSource
from tallytree.connectors.sampling import cut
from tallytree.connectors.source import EMPTY_ROWS, Request

_WRITTEN = "\0as written: "
"""Starts the names of further columns, which only those who ask for them see."""


class CsvPart(FilePart):
    def __init__(
        self, found: DataFile, options: CsvOptions, evidence: Mapping[str, Evidence]
    ) -> None:
        super().__init__(found)
        with self.reading():
            self.text = self.as_text(options)
            self.rows, self.notes = survey(self.text, evidence, vouched=options.header is not None)

    def as_text(self, options: CsvOptions) -> CsvText:
        self.found.refuse_foreign()
        return CsvText.of(self.found, options)

    def settle(self, readings: Mapping[str, str]) -> None:
        """Take the readings that suit every file of the source."""
        self._readings = {
            prefix + name: (j, TEXT if prefix else readings[name])
            for prefix in ("", _WRITTEN)
            for j, name in enumerate(self.text.names)
            if name
        }
        fields = [(name, type_of(reading)) for name, (_, reading) in self._readings.items()]
        self.schema = pa.schema([*fields, (EMPTY_ROWS, pa.bool_())])

    def rows_at(self, request: Request, runs: Sequence[range]) -> Iterator[pa.RecordBatch]:
        names = self.stored(request)
        with self.unchanging():
            for text in cut(self._batches(EMPTY_ROWS in names, rows_per_batch(request)), runs):
                arrays = [
                    text.columns[-1] if name == EMPTY_ROWS else converted(text[j], reading)
                    for name in names
                    for j, reading in [self._readings.get(name, (0, TEXT))]
                ]
                yield self.complete(pa.record_batch(arrays, names) if names else text, request)

    def _batches(self, with_empty: bool, size: int) -> Iterator[pa.RecordBatch]:
        for columns in self.text.chunks():
            kept = filled(columns)
            batch = pa.record_batch(
                [*columns, pc.invert(kept)], [*map(str, range(len(columns) + 1))]
            )
            batch = batch if with_empty or not kept.false_count else batch.filter(kept)
            yield from (batch.slice(start, size) for start in range(0, len(batch), size))


class CsvSource(FileSource):
    has_empty_rows = True

    def __init__(
        self,
        files: Sequence[DataFile],
        label: str,
        options: CsvOptions,
        part: Callable[..., CsvPart] = CsvPart,
    ) -> None:
        self._evidence: dict[str, Evidence] = defaultdict(Evidence)
        self._files = [part(file, options, self._evidence) for file in files]
        self.notes = [note for part in self._files for note in part.notes]
        every, delimiter = self._evidence.values(), self._files[0].text.delimiter
        self._chosen = {name: own.choose(every, delimiter) for name, own in self._evidence.items()}
        self._settle(label)

    def _settle(self, label: str) -> None:
        self.readings = {name: reading or TEXT for name, reading in self._chosen.items()}
        for part in self._files:
            part.settle(self.readings)
        ambiguous = {
            name: f"Column {name!r} of {label} has numbers like 1,234 or 1.234, which could be "
            "thousands or decimals. Save them without separators of thousands and with a decimal "
            "point, in a file separated by commas, or leave the column out."
            for name, reading in self._chosen.items()
            if reading is None
        }
        super().__init__(self._files, label, ambiguous)
        self.schema = pa.schema([field for field in self.schema if not field.name.startswith("\0")])

    def read_as(self, readings: Mapping[str, str]) -> None:
        changed = {
            name: reading
            for name, reading in readings.items()
            if self._chosen.get(name, reading) != reading
            and (reading == TEXT or reading in self._evidence[name].possible)
        }
        if changed:
            self._chosen |= changed
            self._settle(self.label)

    def respelt(self, names: Collection[str]) -> list[str]:
        known = [name for name in names if self._chosen.get(name, TEXT) != TEXT]
        return [name for name in known if not (self._evidence[name].exact and self._chosen[name])]

    def as_written(self, name: str) -> pa.Field:
        return (
            pa.field(_WRITTEN + name, pa.string())
            if self.respelt([name])
            else super().as_written(name)
        )
