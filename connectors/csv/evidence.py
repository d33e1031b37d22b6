"""Choosing how a column of text is read. Every one of its values has a say."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tallytree.connectors.csv.readings import (
    COMMA,
    DAY_OR_MONTH_FIRST,
    DURATION,
    INTEGER,
    LOCAL_TIME,
    POINT,
    READINGS,
    TEXT,
    all_match,
    bare,
    signs_in,
)

_DECIMALS = frozenset({POINT, COMMA})


class Choice(NamedTuple):
    reading: str | None
    """None where 1,234 could be either of two numbers."""

    doubt: str | None = None
    """Why it is text, if it could have been something else."""


@dataclass
class Evidence:
    """What a column's values so far allow."""

    possible: set[str] = field(default_factory=lambda: {*READINGS})
    any_value: bool = False
    """Other than markers."""

    exact: bool = True
    """Whether each value is the usual spelling of what it is read as, so that none is changed."""

    signs: set[str] = field(default_factory=set)
    typed: set[str] = field(default_factory=set)
    """The readings of those values that the file itself knows to be of a type."""

    any_offset: bool = False
    """Whether some timestamp is not in UTC."""

    any_comma: bool = False
    only_thousands: bool = True
    """Whether every value with a comma is like 1,234."""

    only_options: bool = True
    """Whether every value is like 1 or 1,2, as the ticked options of a question are."""

    def add_typed(self, readings: set[str]) -> None:
        self.typed |= readings
        if POINT in readings:
            self.possible.discard(COMMA)

    def add(self, values: pa.Array) -> None:
        if not self.possible or not len(values := values.unique().drop_null()):
            return
        if not (plain := bare(values)).equals(values):
            self.signs |= signs_in(values.filter(plain.is_valid()))
            self.exact = False
        if not len(plain := plain.drop_null()):
            return
        self.any_value = True
        self.only_options = self.only_options and not self.signs and _are_options(plain)
        if len(with_comma := plain.filter(pc.match_substring(plain, ","))):
            self.any_comma = True
            self.only_thousands &= all_match(with_comma, r"[-+]?[1-9]\d{0,2},\d{3}")
        if len(self.signs) > 1:
            self.possible.clear()
        elif all_match(plain, r"0|-?[1-9]\d{0,14}"):
            self.possible &= {INTEGER, *_DECIMALS}
        else:
            self.possible = {name for name in self.possible if READINGS[name].fits(plain)}
            if LOCAL_TIME in self.possible:
                self.any_offset |= not all_match(plain, r".*(Z|UTC|GMT|[-+]00(:?00)?)")
            first = next((READINGS[name] for name in READINGS if name in self.possible), None)
            if self.exact and first and not pa.types.is_temporal(first.type):
                usual = pc.replace_substring_regex(pc.ascii_lower(plain), r"\.0$", "")
                self.exact = first(plain).cast(pa.string()).equals(usual)

    def decimal_mark(self, delimiter: str) -> str | None:
        """POINT or COMMA, if its text shows how the file writes decimals."""
        marks, listed = self.possible & _DECIMALS, self.only_options and delimiter == ","
        return min(marks) if len(marks) == 1 and not (POINT in self.typed or listed) else None

    def choose(self, marks: Collection[str], delimiter: str) -> Choice:
        """`marks` are the decimal marks of all the source's columns."""
        possible = self.possible - ({DURATION} - self.typed)
        if not self.any_value:
            return Choice(TEXT)
        if any(possible >= pair for pair in DAY_OR_MONTH_FIRST):
            return Choice(
                TEXT,
                "dates like 01/02/2024, and none shows whether the day or the month comes first. "
                "Save them like 2024-01-31",
            )
        if possible == {COMMA} and delimiter == ",":
            if POINT in marks:
                return Choice(TEXT)  # A list, such as ticked options.
            if self.only_options and COMMA not in marks:
                return Choice(
                    TEXT,
                    "values like 1,2, which could be ticked options or decimals. If they are "
                    "decimals, save them with a point",
                )
        either = possible >= _DECIMALS and INTEGER not in possible
        beside_numbers = possible == {POINT} and POINT in self.typed
        if either or (beside_numbers and self.any_comma and self.only_thousands):
            if len(marks) == 1 and possible.issuperset(marks):
                return Choice(min(marks))
            return Choice(None if self.any_comma or delimiter == ";" else POINT)
        return Choice(next((name for name in READINGS if name in possible), TEXT))


def _are_options(values: pa.Array) -> bool:
    """Three would be no number anyway. No option is ticked twice, or has a leading zero."""
    if not all_match(values, r"[1-9]?\d(,[1-9]\d?)?"):
        return False
    pairs = pc.extract_regex(values, "(?P<first>.+),(?P<second>.+)").flatten()
    return not pc.equal(*pairs).true_count
