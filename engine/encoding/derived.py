"""The values of derived columns: parts of a date, flags for tags, intervals, and ranks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallytree.encoding.columns import (
    AGE,
    INTERVAL,
    MICROSECONDS_A_DAY,
    NUMERIC,
    PERIODS,
    RANK,
    TAG,
    TYPES,
    Column,
    Derivation,
    as_numbers,
    as_values,
    kind_of,
    plain,
)
from tallytree.errors import TallytreeError

HUGE = 1e140
"""Numbers beyond this are missing, as infinities are: sums of their squares would overflow."""

_LISTS = (
    pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
)
_FLAGS = pa.array([False, True])


def date_part(microseconds: Any, how: Derivation) -> Any:
    """In UTC. The same arithmetic serves an array of doubles, and a term of SQL.

    The month is by Hinnant's "civil from days", in years that start in March.
    """
    days = microseconds // MICROSECONDS_A_DAY
    if how.part == AGE:
        return days * -1 + how.value
    if how.part == "hour":
        count = microseconds // (MICROSECONDS_A_DAY / 24)
    elif how.part == "weekday":
        count = days + 4
    else:
        day = (days + 719_468) % 146_097
        year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
        count = ((day - year * 365 - year // 4 + year // 100) * 5 + 2) // 153 + 3
    return (count - how.value) % len(PERIODS[how.part]) + how.value


def on_the_circle(value: Any, part: str) -> Any:
    """Undo the opening of a period, after which the hour 25 stands for 1."""
    period = PERIODS[part]
    return (value - period.start) % len(period) + period.start


def tag_lists(array: pa.Array, name: str, separator: str | None) -> pa.Array:
    """A list for each row. One space on either side of a separator is no part of a tag."""
    if separator is None:
        if not is_list(array.type) and array.null_count < len(array):
            raise TallytreeError(f"Column {name!r} held lists of tags, and now holds {array.type}.")
        return array if is_list(array.type) else pa.nulls(len(array), pa.list_(pa.string()))
    mark = pa.scalar(separator, TYPES["text"])
    text = as_values(array, Column(name, NUMERIC, "text"))
    text = pc.binary_join_element_wise(mark, text, mark, pa.scalar("", TYPES["text"]))
    for spaced in (f"{separator} ", f" {separator}"):
        text = pc.replace_substring(text, spaced, separator)
    return pc.split_pattern(text, separator)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS)


def items_of(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """All the items, as text or integers, and the row of each."""
    items, lengths = lists.flatten(), pc.list_value_length(lists).fill_null(0).to_numpy()
    items = items.dictionary_decode() if pa.types.is_dictionary(items.type) else items
    kind = TYPES["integer" if kind_of(items.type) == "integer" else "text"]
    return plain(items).cast(kind), np.repeat(np.arange(len(lists)), lengths)


class Deriver:
    """Gives a batch's columns by name, the derived ones too."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._families: dict[tuple[str, bool], list[Column]] = {}
        for column in columns:
            if column.derived:
                self._families.setdefault((column.origin, column.part == TAG), []).append(column)

    def __call__(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        for (source, tagged), columns in self._families.items():
            hows = [column.derived for column in columns if column.derived]
            array = arrays[source]
            found = _flags(array, hows) if tagged else [_number(array, how) for how in hows]
            arrays |= zip((column.name for column in columns), found, strict=True)
        return arrays


def _flags(array: pa.Array, hows: Sequence[Derivation]) -> list[pa.Array]:
    coded = pa.types.is_dictionary(array.type)
    values = array.dictionary if coded else array
    items, rows = items_of(tag_lists(values, hows[0].source, hows[0].separator))
    tags = pa.array([how.value for how in hows])
    places = pc.index_in(items.cast(TYPES["text"]), tags.cast(TYPES["text"])).fill_null(len(tags))
    held = np.zeros((len(tags) + 1, len(values) + 1), np.int8)
    held[places.to_numpy(), rows] = 1
    lines = (
        held[:-1].take(array.indices.cast(pa.int64()).fill_null(-1).to_numpy(), 1)
        if coded
        else held[:-1, :-1]
    )
    return [pa.DictionaryArray.from_arrays(line, _FLAGS, safe=False) for line in lines]


def _number(array: pa.Array, how: Derivation) -> pa.Array:
    if how.part == INTERVAL:
        numbers = as_numbers(array, Column(how.source, NUMERIC, how.source_kind))
        places = np.searchsorted(how.value, numbers, "right")
        return pa.array(places, mask=~(np.abs(numbers) <= HUGE))
    if how.part == RANK and pa.types.is_dictionary(array.type):
        return _number(array.dictionary, how).take(array.indices)
    if how.part == RANK:
        values = as_values(array, Column(how.source, NUMERIC, how.source_kind))
        return pc.index_in(values, pa.array(how.value).cast(values.type))
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    try:
        ticks = as_values(array, Column(how.source, NUMERIC, "timestamp")).cast(pa.int64())
    except TallytreeError:
        raise TallytreeError(
            f"Column {how.source!r} holds values that are no dates. Text must be like "
            "2026-01-31 or 2026-01-31 18:30, without a zone. Cast it in a query."
        ) from None
    parts = date_part(ticks.fill_null(0).to_numpy().astype(np.float64), how)
    return pa.array(parts.astype(np.int64), mask=ticks.is_null().to_numpy(False))


class Interval(NamedTuple):
    """The numbers from `low` up to, but without, `high`."""

    low: float
    high: float
    kind: str
    """Of the column."""

    @staticmethod
    def of(how: Derivation, first: int, last: int) -> "Interval":
        edges = [-np.inf, *how.value, np.inf]
        return Interval(edges[first], edges[last + 1], how.source_kind)

    def __str__(self) -> str:
        whole = self.kind in ("integer", "unsigned")
        low, high, last = (_spelt(edge, self.kind) for edge in (self.low, self.high, self.high - 1))
        if self.low == -np.inf:
            return "present" if self.high == np.inf else f"under {high}"
        if self.high == np.inf:
            return f"{low} or more"
        return f"{low} to under {high}" if not whole else low if low == last else f"{low} to {last}"


def _spelt(edge: float, kind: str) -> str:
    if kind in ("date", "timestamp") and abs(edge) < 2.9e6:
        return str(np.datetime64(round(edge * 1440), "m")).removesuffix("T00:00")
    return f"{edge:,.12g}"
