"""The types of CSV columns, decided by all of their values, and the SQL that converts them.

DuckDB's own detection is seven times slower over a whole file, and still reads 0x1F as 31, rounds
long IDs, and guesses whether 01/02/2024 is in January.
"""

from collections.abc import Collection
from enum import IntFlag, auto

import pyarrow as pa

from tallytree.connectors.duckdb.database import literal


class Form(IntFlag):
    """The ways in which text can be read. A column has those that all its values have."""

    BLANK = auto()
    MARKER = auto()  # Such as NA: null among numbers and dates, but a value among words.
    INTEGER = auto()
    POINT = auto()  # 1,234.5
    COMMA = auto()  # 1.234,5
    PLAIN = auto()  # Has no comma.
    DATE = auto()
    DAY_FIRST = auto()  # 31/01/2024
    MONTH_FIRST = auto()  # 01/31/2024
    TIMESTAMP = auto()
    ZONED = auto()
    BOOLEAN = auto()


TEXT = Form(0)
ANY = ~TEXT

MARKERS = (
    *("", "NA", "N/A", "n/a", "NULL", "null", "None", "NaN", "nan", "\\N", "?", "-"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"),
)
_DATE_FORMATS = {
    Form.DATE: ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"],
    Form.DAY_FIRST: ["%d/%m/%Y", "%d-%m-%Y"],
    Form.MONTH_FIRST: ["%m/%d/%Y", "%m-%d-%Y"],
}
_SPACES = " '\u00a0\u202f\u2019"  # What else separates thousands.
_MINUS = "\u2212"
_WHOLE = r" *[-+]?(0|[1-9]\d{0,14}) *"
_FRACTION = r"-?(0|[1-9]\d*)\.(\d\d?|\d{4,})"  # Three digits could be thousands.
_AMOUNT = r" *[-+(]?[$€£]? ?[\d.,]*\d ?[$€£%]?[-)]? *"  # As accountants write: (5.00), $5, 5-
_DAY = r"\d{4}-\d\d-\d\d"
_OTHER_DAY = r"\d{4}/\d\d?/\d\d?|\w{1,3}[-/. ]\w{1,3},?[-/. ]\d{4}"  # strptime takes 1 for a year.
_TIME = _DAY + r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"


def _number(point: str, group: str) -> str:
    """No leading zeros, which mark a code, and no more digits than a float keeps."""
    whole = rf"0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}}){{1,4}}"
    digits = rf"({whole})([{point}]\d*)?|[{point}]\d+|[1-9]\d+[{point}]\d+"
    return rf"[-+{_MINUS}]?(({digits})([eE][-+]?\d+)?|(?i:inf|infinity))"


def forms_sql(column: str) -> str:
    """The forms of one value, as bits. The commonest are tried first, without trimming."""
    value = f"trim({column})"

    def matches(pattern: str, text: str = value) -> str:
        return f"regexp_full_match({text}, {literal(pattern)})"

    def timed(pattern: str, kind: str) -> str:
        fits = matches(f" *{pattern} *", column)
        return f"IF({fits}, TRY_CAST({value} AS {kind}) IS NOT NULL, false)"

    point, comma = matches(_number(".", ",")), matches(_number(",", "."))
    whole = Form.INTEGER | Form.POINT | Form.COMMA | Form.PLAIN
    dates = " + ".join(f"IF({_date_sql(value, f)} IS NULL, 0, {f:d})" for f in _DATE_FORMATS)
    return f"""CASE
        WHEN {column} IS NULL THEN {ANY:d}
        WHEN {matches(_WHOLE, column)} THEN {whole:d}
        WHEN {matches(_FRACTION, column)} THEN {Form.POINT | Form.PLAIN:d}
        WHEN {timed(_DAY, "DATE")} THEN {Form.DATE | Form.TIMESTAMP:d}
        WHEN {value} IN ({", ".join(map(literal, MARKERS))}) THEN {~Form.BLANK:d}
        WHEN lower({value}) IN ('true', 'false') THEN {Form.BOOLEAN:d}
        WHEN {point} THEN {Form.POINT:d} + IF({comma}, {Form.COMMA:d}, 0)
            + IF(contains({column}, ','), 0, {Form.PLAIN:d})
        WHEN {comma} THEN {Form.COMMA:d}
        WHEN {timed(r"-?[1-9][0-9]+", "BIGINT")} THEN {Form.INTEGER:d}
        WHEN {timed(_TIME, "TIMESTAMP")} THEN {Form.TIMESTAMP:d}
        WHEN {timed(_TIME + "(Z|[-+][0-9:]{2,5})", "TIMESTAMPTZ")} THEN {Form.ZONED:d}
        WHEN {matches(_OTHER_DAY)} THEN {dates}
        ELSE 0 END"""


def non_number_sql(column: str, forms: str) -> str:
    """An aggregate that gives a value which is no number in any form, if there is one."""
    return f"min(IF({forms} = 0, IF({_loose_number(column)} IS NULL, {column}, NULL), NULL))"


def mostly_numbers_sql(column: str) -> str:
    """An aggregate that tells whether a column was probably meant to hold numbers."""
    number = f"{_loose_number(column)} IS NOT NULL OR regexp_full_match({column}, '{_AMOUNT}')"
    # One word is allowed however few the rows are: it may be a unit or a total's label.
    return f"count_if({number}) >= greatest(0.9 * (count({column}) - 1), 2)"


def _loose_number(column: str) -> str:
    return f"TRY_CAST(replace({column}, ',', '.') AS DOUBLE)"


def _date_sql(value: str, form: Form) -> str:
    return f"try_strptime({value}, [{', '.join(map(literal, _DATE_FORMATS[form]))}])"


def choose(forms: Form, others: Collection[Form], delimiter: str) -> Form | None:
    """The one way to read a column, or None where 1,234 could be either of two numbers."""
    if forms & Form.BLANK:
        return Form.BLANK
    if forms & Form.MARKER:
        return TEXT
    if Form.DAY_FIRST | Form.MONTH_FIRST in forms:
        return TEXT
    both = Form.POINT | Form.COMMA
    if both in forms and not forms & Form.INTEGER:
        settled = {other & both for other in others} & {Form.POINT, Form.COMMA}
        if len(settled) == 1:
            return settled.pop()
        return Form.POINT if forms & Form.PLAIN and delimiter != ";" else None
    return next((form for form in _READINGS if form & forms), TEXT)


_READINGS = {
    Form.INTEGER: (pa.int64(), "BIGINT"),
    Form.POINT: (pa.float64(), "DOUBLE"),
    Form.COMMA: (pa.float64(), "DOUBLE"),
    Form.DATE: (pa.date32(), "DATE"),
    Form.DAY_FIRST: (pa.date32(), "DATE"),
    Form.MONTH_FIRST: (pa.date32(), "DATE"),
    Form.TIMESTAMP: (pa.timestamp("us"), "TIMESTAMP"),
    Form.ZONED: (pa.timestamp("us", "UTC"), "TIMESTAMPTZ"),
    Form.BOOLEAN: (pa.bool_(), "BOOLEAN"),
}


def arrow_type(form: Form) -> pa.DataType:
    return _READINGS[form][0] if form in _READINGS else pa.string()


def convert_sql(column: str, form: Form) -> str:
    """The expression that reads a column of text in this form. Markers fail to null."""
    if form not in _READINGS:
        return column
    kind, value = _READINGS[form][1], f"trim({column})"
    if form in _DATE_FORMATS:
        return f"CAST({_date_sql(value, form)} AS DATE)"
    if form == Form.COMMA:
        return f"TRY_CAST(translate({value}, {literal(_MINUS + ',.' + _SPACES)}, '-.') AS {kind})"
    if form == Form.POINT:
        value = f"translate({value}, {literal(_MINUS + ',' + _SPACES)}, '-')"
    # Most values need no tidying, which costs more than the cast.
    return f"coalesce(TRY_CAST({column} AS {kind}), TRY_CAST({value} AS {kind}))"
