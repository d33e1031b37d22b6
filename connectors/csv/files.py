"""CSV files as a source. Opening reads each once, to count its rows and settle its types."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tallytree.connectors.columns import rows_per_batch
from tallytree.connectors.csv.evidence import Evidence
from tallytree.connectors.csv.source import TextPart, TextSource
from tallytree.connectors.csv.survey import filled, survey
from tallytree.connectors.csv.text import CsvOptions, CsvText
from tallytree.connectors.files.formats import DataFile
from tallytree.connectors.sampling import cut
from tallytree.connectors.source import EMPTY_ROWS, Request


class CsvPart(TextPart):
    def __init__(
        self, found: DataFile, options: CsvOptions, evidence: Mapping[str, Evidence]
    ) -> None:
        super().__init__(found)
        with self.reading():
            self.text = self.as_text(options, evidence)
            self.rows, self.notes = survey(self.text, evidence, vouched=options.header is not None)
        self.types = dict.fromkeys(filter(None, self.text.names)) | {EMPTY_ROWS: pa.bool_()}

    def as_text(self, options: CsvOptions, evidence: Mapping[str, Evidence]) -> CsvText:
        self.found.refuse_foreign()
        return CsvText.of(self.found, options)

    def rows_at(self, request: Request, runs: Sequence[range]) -> Iterator[pa.RecordBatch]:
        names = self.stored(request)
        with self.unchanging():
            for text in cut(self._batches(EMPTY_ROWS in names, rows_per_batch(request)), runs):
                columns = dict(zip([*self.text.names, EMPTY_ROWS], text.columns, strict=True))
                yield self.complete(self.converted(columns, names) if names else text, request)

    def _batches(self, with_empty: bool, size: int) -> Iterator[pa.RecordBatch]:
        for columns in self.text.chunks():
            kept = filled(columns)
            batch = pa.record_batch(
                [*columns, pc.invert(kept)], [*map(str, range(len(columns) + 1))]
            )
            batch = batch if with_empty or not kept.false_count else batch.filter(kept)
            yield from (batch.slice(start, size) for start in range(0, len(batch), size))


class CsvSource(TextSource):
    has_empty_rows = True

    def __init__(
        self,
        files: Sequence[DataFile],
        label: str,
        options: CsvOptions,
        part: Callable[..., CsvPart] = CsvPart,
    ) -> None:
        evidence: dict[str, Evidence] = defaultdict(Evidence)
        parts = [part(file, options, evidence) for file in files]
        super().__init__(parts, label, evidence, parts[0].text.delimiter)
