"""One pass over a CSV file: its rows, what its columns could be, and whether its header is one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tallytree.connectors.csv_layout import Layout
from tallytree.connectors.csv_types import (
    ANY,
    TEXT,
    Form,
    forms_sql,
    mostly_numbers_sql,
    stray_sql,
)
from tallytree.connectors.database import Connection, literal
from tallytree.errors import TallytreeError

_FIRST_CELLS = 50_000
_ECHOED = 8  # A row that repeats this many of the header's names is the header.


@dataclass(frozen=True)
class Survey:
    rows: int
    rows_sql: str
    """What follows FROM to give those rows."""
    forms: list[Form]
    """The ways in which each column could be read."""
    strays: dict[str, str]
    """For text columns of mostly numbers, a value that is none."""
    repeats_header: bool


def survey(cursor: Connection, layout: Layout) -> Survey:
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
        f"SELECT {filled} AS filled, {echo or 'false'} AS echo, {_cells(sorted(undecided))} "
        f"FROM {call}"
    )
    found = cursor.sql(
        "SELECT count(*), count_if(filled), bool_or(echo), place, bit_and(forms), "
        f"{stray_sql('cell', 'forms')} FROM (SELECT *, {forms_sql('cell')} AS forms "
        f"FROM ({cells})) GROUP BY place ORDER BY place"
    ).fetchall()
    total, rows, repeats = found[0][:3]
    forms, strays = [TEXT] * len(names), {}
    for *_, position, bits, stray in found:
        forms[position] = Form(bits)
        if position in numeric and not bits and stray:
            strays[names[position]] = stray
    rows_sql = call if rows == total else f"{call} WHERE {filled}"
    return Survey(rows, rows_sql, forms, strays, bool(repeats))


def check_header(path: str, layout: Layout, found: Survey, *, vouched: bool) -> None:
    """Refuse a header that is a title, or that is data unless the user has said what it is."""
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


def _fields(positions: Sequence[int]) -> str:
    return ", ".join(f"c{position}" for position in positions)


def _cells(positions: Sequence[int]) -> str:
    """A row for each field, so that patterns are compiled once and not once for each column."""
    return f"unnest({list(positions)}) AS place, unnest([{_fields(positions)}]) AS cell"
