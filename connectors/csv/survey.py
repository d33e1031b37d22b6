"""One pass over a CSV file: its rows, what its columns could be, and whether its header is one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tallytree.connectors.csv.layout import CsvLayout
from tallytree.connectors.csv.types import (
    ANY,
    MARKERS,
    TEXT,
    Form,
    forms_sql,
    mostly_numbers_sql,
    non_number_sql,
)
from tallytree.connectors.duckdb.database import Connection, literal
from tallytree.errors import TallytreeError

_FIRST_CELLS = 50_000
_ECHOED = 8  # A row that repeats this many of the header's names is the header.
_TOTAL = r"(?i) *(grand )?(totals?|sum|summe|gesamt|totaal|totale):? *"


@dataclass(frozen=True)
class Survey:
    rows: int
    rows_sql: str
    """What follows FROM to give those rows."""
    forms: list[Form]
    """The ways in which each column could be read."""
    non_numbers: dict[str, str]
    """For text columns of mostly numbers, a value that is none."""
    repeats_header: bool
    misfit: str | None = None
    """A first or last row that seems to be no data, in words."""


def survey(cursor: Connection, layout: CsvLayout) -> Survey:
    call, names = layout.call, layout.names
    every = range(len(names))
    # Most text shows itself in the first rows, and need not be matched in the rest.
    first_rows = max(_FIRST_CELLS // len(names), 50)
    early = cursor.sql(
        f"SELECT place, bit_and({forms_sql('cell')}), {mostly_numbers_sql('cell')} "
        f"FROM (SELECT {_cells(every)} FROM (FROM {call} LIMIT {first_rows})) GROUP BY place"
    ).fetchall()
    if not early:
        return Survey(0, call, [ANY] * len(names), {}, False)
    numeric = {position for position, _, mostly in early if mostly}
    # With no open question, one column still has to carry the counts.
    undecided = numeric.union(position for position, forms, _ in early if forms) or {0}

    # Spreadsheets pad a table with rows of delimiters. In one column, an empty line is a null.
    filled = f"coalesce({_fields(every)}) IS NOT NULL" if len(names) > 1 else "true"
    echo = " AND ".join(f"c{i} = {literal(name)}" for i, name in enumerate(names[:_ECHOED]) if name)
    cells = (
        f"SELECT {filled} AS filled, {echo or 'false'} AS echo, {_cells(sorted(undecided))}, "
        f"regexp_full_match(coalesce({_fields(every)}), '{_TOTAL}') AS total FROM {call}"
    )
    found = cursor.sql(
        "SELECT count(*), count_if(filled), bool_or(echo), count_if(total), place, bit_and(forms), "
        f"{non_number_sql('cell', 'forms')} FROM (SELECT *, {forms_sql('cell')} AS forms "
        f"FROM ({cells})) GROUP BY place ORDER BY place"
    ).fetchall()
    lines, rows, repeats, totals = found[0][:4]
    forms, non_numbers = [TEXT] * len(names), {}
    for *_, position, bits, non_number in found:
        forms[position] = Form(bits)
        if position in numeric and not bits and non_number:
            non_numbers[names[position]] = non_number
    rows_sql = call if rows == lines else f"{call} WHERE {filled}"

    def row(index: int) -> Sequence[str | None]:
        return cursor.sql(f"FROM {rows_sql} LIMIT 1 OFFSET {index}").fetchall()[0]

    misfit = _units(row(0), numeric) if numeric else None
    if numeric and totals == 1:
        misfit = misfit or _totals(row(rows - 1))
    return Survey(rows, rows_sql, forms, non_numbers, bool(repeats), misfit)


def _units(first: Sequence[str | None], numeric: Collection[int]) -> str | None:
    """Above the numbers there are only words, or the row holds nothing but dashes."""
    above = [(first[position] or "").strip() for position in sorted(numeric)]
    words = ["-"] if {*first} - {None} == {"-"} else [c for c in above if c not in MARKERS]
    if words and not any(re.match(r"\W*(\d|inf(inity)?$)", word.lower()) for word in words):
        return f"first row looks like units or a second header: it has {words[0]!r} above numbers"
    return None


def _totals(last: Sequence[str | None]) -> str | None:
    label = next(filter(None, last), "")
    if re.fullmatch(_TOTAL, label):
        return f"last row looks like totals: it starts with {label!r}"
    return None


def check_header(path: str, layout: CsvLayout, found: Survey, *, vouched: bool) -> None:
    """Refuse a header that is a title, and what is only suspect unless the user has vouched."""
    header = f"The header on line {layout.first_line} of {path!r}"
    columns = list(zip(layout.names, found.forms, strict=True))
    for index, (name, forms) in enumerate(columns):
        if not name and forms != ANY:
            raise TallytreeError(
                f"{header} has no name for column {index + 1}. Name it, remove the line if it is "
                "a title, or pass --no-header."
            )
    if vouched:
        return
    if found.repeats_header and len(columns) > 1:
        raise TallytreeError(
            f"{header} comes again as a row. Remove the repeats, or pass --no-header if it is data."
        )
    numeric = [n for n, f in columns if f & (Form.POINT | Form.COMMA) and not f & Form.MARKER]
    if numeric and all(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", name) for name in numeric):
        raise TallytreeError(
            f"{header} looks like data: it has {numeric[0]!r} above numbers. Pass --no-header if "
            "it is data, or --header if not."
        )
    if found.misfit:
        raise TallytreeError(
            f"In {path!r}, the {found.misfit}. Remove the row, or pass --header if it is data."
        )


def _fields(positions: Sequence[int]) -> str:
    return ", ".join(f"c{position}" for position in positions)


def _cells(positions: Sequence[int]) -> str:
    """A row for each field, so that patterns are compiled once and not once for each column."""
    return f"unnest({list(positions)}) AS place, unnest([{_fields(positions)}]) AS cell"
