"""The ways in which a column of text can be read. Every one of its values has a say.

Libraries' own detection reads 0x1F as 31, rounds long IDs, and guesses whether 01/02/2024 is in
January.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

TEXT, INTEGER, POINT, COMMA = "text", "integer", "decimal point", "decimal comma"
DAY_FIRST, MONTH_FIRST = "day first", "month first"

MARKERS = (
    *("", "na", "n/a", "n.a.", "null", "none", "nan", "\\n", "?", "-", "unknown", "missing"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"),
)
"""In any case. They are null among numbers and dates, but values among words."""

_SPACES = " '\u00a0\u202f\u2019"  # What else separates thousands.
_SIGN = r"[\p{Sc}%]"
_SIGNED = rf"^([-+(\x{{2212}}]?){_SIGN}\pZ?|\pZ?{_SIGN}(\)?)$"
_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_OTHER_DAY = r"\d{4}[-/]\d\d?[-/]\d\d?|\w{1,3}[-/. ]\w{1,3},?[-/. ]\d{4}"


def _matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def _all(marks: pa.Array) -> bool:
    return bool(marks.false_count == 0)


def _number(point: str, group: str) -> str:
    """No leading zeros, which mark a code, and no more digits than a float keeps."""
    whole = rf"0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}}){{1,4}}"
    digits = rf"({whole})([{point}]\d*)?|[{point}]\d+|[1-9]\d+[{point}]\d+"
    return rf"[-+]?(({digits})([eE][-+]?\d+)?|(?i:inf|infinity))"


def _to_float(group: str, values: pa.Array) -> pa.Array:
    if not _all(_matches(values, r"[-\d.]+" if group == "," else r"[-\d,]+")):
        values = pc.replace_substring_regex(values, f"[{group}{_SPACES}]", "")
    return pc.replace_substring(values, ",", ".").cast(pa.float64())


def _to_date(formats: Collection[str], values: pa.Array) -> pa.Array:
    days = pc.coalesce(*(pc.strptime(values, form, "s", error_is_null=True) for form in formats))
    if days.null_count > values.null_count:
        raise pa.ArrowInvalid("some are no dates")
    return days.cast(pa.date32())


class Reading(NamedTuple):
    type: pa.DataType
    pattern: str
    convert: Callable[[pa.Array], pa.Array] | None = None

    def __call__(self, values: pa.Array) -> pa.Array:
        return self.convert(values) if self.convert else values.cast(self.type)


READINGS = {
    INTEGER: Reading(
        pa.int64(),
        r"[-+]?(0|[1-9]\d*)",
        lambda values: pc.ascii_ltrim(values, "+").cast(pa.int64()),
    ),
    POINT: Reading(pa.float64(), _number(".", ","), partial(_to_float, ",")),
    COMMA: Reading(pa.float64(), _number(",", "."), partial(_to_float, ".")),
    "date": Reading(
        pa.date32(),
        _OTHER_DAY,
        partial(
            _to_date, ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"]
        ),
    ),
    DAY_FIRST: Reading(pa.date32(), _OTHER_DAY, partial(_to_date, ["%d/%m/%Y", "%d-%m-%Y"])),
    MONTH_FIRST: Reading(pa.date32(), _OTHER_DAY, partial(_to_date, ["%m/%d/%Y", "%m-%d-%Y"])),
    "timestamp": Reading(pa.timestamp("us"), f"{_DAY}({_TIME})?"),
    "zoned": Reading(pa.timestamp("us", "UTC"), f"{_DAY}{_TIME}(Z|[-+][0-9:]{{2,5}})"),
    "boolean": Reading(pa.bool_(), "(?i:true|false)"),
}
"""In order of preference."""


def bare(values: pa.Array) -> pa.Array:
    """Without padding, markers, and currency or percent signs. (5) and 5- are -5."""
    if _all(_matches(values, r"-?\d([-\d.,:]*\d)?")):
        return values
    values = pc.utf8_trim_whitespace(pc.utf8_normalize(values, "NFKC"))
    values = pc.if_else(pc.is_in(pc.utf8_lower(values), pa.array(MARKERS)), None, values)
    values = pc.replace_substring_regex(values, _SIGNED, r"\1\2")
    return pc.replace_substring_regex(values, r"^\x{2212}|^\((\d.*)\)$|^(\d[\d.,]*)-$", r"-\1\2")


def numbers_among(values: pa.Array) -> pa.Array:
    """Which look like numbers, in any spelling. Null for the markers."""
    return _matches(bare(values), rf"[-+]?[\d.,{_SPACES}]*\d([eE][-+]?\d+)?|(?i:[-+]?inf(inity)?)")


def type_of(reading: str) -> pa.DataType:
    return READINGS[reading].type if reading in READINGS else pa.string()


def converted(values: pa.Array, reading: str) -> pa.Array:
    return READINGS[reading](bare(values)) if reading in READINGS else values


@dataclass
class Evidence:
    """What a column's values so far allow."""

    possible: set[str] = field(default_factory=lambda: {*READINGS})
    any_value: bool = False
    """Other than markers."""

    any_comma: bool = False
    exact: bool = True
    """Whether each value is the usual spelling of what it is read as, so that none is changed."""

    signs: set[str] = field(default_factory=set)

    def add(self, values: pa.Array) -> None:
        if not self.possible or not len(values := values.unique().drop_null()):
            return
        plain = bare(values)
        if not plain.equals(values):
            signs = pc.extract_regex(values, f"(?P<sign>{_SIGN})").drop_null().field(0)
            self.signs |= {*signs.unique().to_pylist()}
        self.exact &= plain.equals(values)
        if not len(plain := plain.drop_null()):
            return
        self.any_value = True
        self.any_comma |= bool(pc.match_substring(plain, ",").true_count)
        if _all(_matches(plain, r"0|-?[1-9]\d{0,14}")):
            self.possible &= {INTEGER, POINT, COMMA} if len(self.signs) < 2 else set()
            return
        for name in [*self.possible]:
            if not (len(self.signs) < 2 and _fits(READINGS[name], plain)):
                self.possible.remove(name)
        if self.exact and self.possible:
            spelt = READINGS[next(n for n in READINGS if n in self.possible)](plain).cast(
                pa.string()
            )
            usual = pc.replace_substring_regex(pc.ascii_lower(plain), r"\.0$", "")
            self.exact = pa.types.is_temporal(type_of(min(self.possible))) or spelt.equals(usual)

    def choose(self, others: Collection["Evidence"], delimiter: str) -> str | None:
        """The one way to read the column, or None where 1,234 could be either of two numbers."""
        both = {POINT, COMMA}
        if not self.any_value or {DAY_FIRST, MONTH_FIRST} <= self.possible:
            return TEXT
        settled = {min(own) for other in others if len(own := other.possible & both) == 1}
        if self.possible == {COMMA} and POINT in settled and delimiter == ",":
            return TEXT  # A list, such as ticked options.
        if both <= self.possible and INTEGER not in self.possible:
            if len(settled) == 1:
                return settled.pop()
            return None if self.any_comma or delimiter == ";" else POINT
        return next((name for name in READINGS if name in self.possible), TEXT)


def _fits(reading: Reading, values: pa.Array) -> bool:
    if not _all(_matches(values[:16], reading.pattern)) or not _all(
        _matches(values, reading.pattern)
    ):
        return False
    try:
        reading(values)
    except pa.ArrowInvalid:
        return False
    return True
