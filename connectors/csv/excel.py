"""A workbook's sheet. It is written out as CSV, and so read by the same rules."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tallytree.connectors.csv.files import CsvPart
from tallytree.connectors.csv.readings import Evidence
from tallytree.connectors.csv.text import CsvOptions, CsvText
from tallytree.connectors.failures import explained
from tallytree.connectors.files.formats import DataFile, scratch_file
from tallytree.errors import TallytreeError, listing, needed, no_such

_ROUNDED = r"^-?(0|\d+\.\d+)$"
"""As text, fastexcel gives a number with nine decimals at most."""


class SheetPart(CsvPart):
    def __init__(
        self,
        found: DataFile,
        options: CsvOptions,
        evidence: Mapping[str, Evidence],
        sheet: str | None,
    ) -> None:
        self._sheet = sheet
        super().__init__(found, options, evidence)

    def as_text(self, options: CsvOptions) -> CsvText:
        fastexcel, path = needed("fastexcel", "excel", "An Excel workbook"), self.found.path
        cure = "Check that it opens in a spreadsheet, without a password."
        with explained(f"Cannot read {path!r} as Excel", cure, (fastexcel.FastExcelError,)):
            book = fastexcel.read_excel(self.found.local(self))
            self.variant = self._chosen(book)
            columns = _cells(partial(book.load_sheet, self.variant, header_row=None, eager=True))
        self.key, copy = f"{path}::sheet {self.variant}", str(scratch_file(self))
        rows = pa.table(columns, [*map(str, range(len(columns)))])
        pyarrow.csv.write_csv(rows, copy, pyarrow.csv.WriteOptions(include_header=False))
        text = DataFile(path, "Excel", opener=partial(pa.OSFile, copy))
        return CsvText.of(text, CsvOptions("utf-8", ",", options.header))

    def _chosen(self, book: Any) -> str:
        names: list[str] = book.sheet_names
        if self._sheet is not None:
            if same := [name for name in names if name.casefold() == str(self._sheet).casefold()]:
                return same[0]
            raise no_such("sheet", self._sheet, repr(self.found.path), names)
        sheets = (book.load_sheet(name, header_row=None, n_rows=1) for name in names if names[1:])
        filled = [s.name for s in sheets if s.width and s.visible == "visible"] or names[:1]
        if filled[1:]:
            raise TallytreeError(
                f"There are several sheets in {self.found.path!r}: {listing(filled)}. Choose one "
                "with --sheet."
            )
        return str(filled[0])


def _cells(load: Any) -> list[pa.Array]:
    """Each column as text, with its numbers in full."""
    columns = load(dtypes="string").columns
    rounded = [pc.match_substring_regex(column, _ROUNDED) for column in columns]
    if any(marks.true_count for marks in rounded):
        for j, numbers in enumerate(load(dtypes="float").columns):
            lost = pc.not_equal(pc.if_else(rounded[j], columns[j], None).cast("double"), numbers)
            columns[j] = pc.if_else(lost.fill_null(False), numbers.cast("string"), columns[j])
    return list(columns)
