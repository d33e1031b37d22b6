"""Deciding each column's role, from its type, its name and a sample of its values."""

import re
from collections.abc import Mapping, Sequence
from math import isfinite
from numbers import Real
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallytree.connectors import Request, Source
from tallytree.encoding.columns import (
    CATEGORICAL,
    LEFT_OUT,
    NUMERIC,
    Column,
    Plan,
    as_numbers,
    kind_of,
    plain,
)
from tallytree.errors import TallytreeError, listing, no_such

MOST_COLUMNS = 4096
SAMPLE_ROWS = 65_536
SAMPLE_CELLS = 2_000_000

FEWEST_ROWS = 100
"""In fewer rows, distinct values or a narrow range say nothing about a column."""

NARROW = 12
"""Whole numbers in a range this narrow are taken for codes or ratings."""

_ID_WORDS = {"id", "key", "uuid", "guid", "nbr", "no", "number", "pk"}
_CODE_WORDS = {"code", "cd", "zip", "zipcode", "postcode", "postalcode", "plz", "fips", "sku"}
_CODE_WORDS |= {"type", "category", "status", "postal", "zip5"}
_UNNAMED = ("column0", "Unnamed: 0")
_PERIODS = "it is a date or time, which would cut the rows into periods"
_DATE_SPANS = ((10_000, 80_000), (1900_01_01, 2200_01_01))
"""Dates as numbers: a spreadsheet's count of days, and 20240131."""

_FRACTION = r"^ *[-+]?\d+[.,]\d+ *$"

ASKED = _EXCLUDED, _WEIGHTS, _NOT_CHOSEN = "excluded", "the row weights", "not among those chosen"
"""The reasons for which the user left a column out."""


class _Suggestion(NamedTuple):
    role: str
    reason: str
    is_id: bool = False


def _id(evidence: str) -> _Suggestion:
    return _Suggestion(LEFT_OUT, f"it is an ID: {evidence}", is_id=True)


_ROW_LABELS = _id("the row labels of a data frame")

Names = Sequence[str] | str | None


def make_plan(
    source: Source,
    *,
    columns: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    numeric: Names = None,
    profile: Names = None,
    weight: str | None = None,
    column_weights: Mapping[str, float] | None = None,
    mark_constants: bool = False,
) -> Plan:
    """Give every column a role. What the user says wins over what the sample suggests.

    A sample cannot prove that a column is constant, so a scan tallies it all the same, and the
    summary leaves it out for as long as it is. `mark_constants` shows that likely outcome.
    """
    known = source.schema.names
    wanted, excluded, as_text, as_number, profiled, _ = (
        names_in(given, known, source.label)
        for given in (columns, exclude, categorical, numeric, profile, weight)
    )
    weights = checked_weights(column_weights, known, source.label) | dict.fromkeys(profiled, 0.0)
    named = {*wanted, *as_text, *as_number, *weights} - {*excluded}
    if clash := {*as_text} & {*as_number} or {*as_text, *as_number} & {*excluded, weight}:
        raise TallytreeError(f"{listing(sorted(clash))} was given two roles. Name it once.")

    reasons = dict.fromkeys(excluded, _EXCLUDED)
    if weight is not None:
        reasons[weight] = _WEIGHTS
    if columns is not None:
        reasons = dict.fromkeys({*known} - named, _NOT_CHOSEN) | reasons
    roles = dict.fromkeys(as_text, CATEGORICAL) | dict.fromkeys(as_number, NUMERIC)
    fields = [field for field in source.schema if field.name not in reasons]
    if len(fields) > MOST_COLUMNS:
        raise TallytreeError(
            f"{source.label} has {len(fields):,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Choose some with columns= or exclude=."
        )
    sample = _sample(source, [field for field in fields if field.name not in roles])

    planned = []
    for field in source.schema:
        name, kind, is_id = field.name, kind_of(field.type), False
        if name in reasons:
            role, reason = LEFT_OUT, reasons[name]
        elif name in named and kind == "nested":
            raise TallytreeError(
                f"Column {name!r} is nested ({field.type}). Flatten it in a query."
            )
        elif name in roles:
            role, reason = roles[name], "as asked"
        else:
            role, reason, is_id = _suggest(field, sample.get(name), source.rows)
            if mark_constants and name in sample and len(_distinct(sample[name])) < 2:
                role, reason = (
                    LEFT_OUT,
                    "it is constant in the sample; it counts if any row differs",
                )
            if role == LEFT_OUT and name in named:
                role = NUMERIC if kind in ("date", "timestamp", "float") else CATEGORICAL
                reason = f"as asked, though {reason}"
        planned.append(Column(name, role, kind, reason, name in named, is_id))
    return Plan(tuple(planned), weight, weights)


def names_in(given: Names, known: Sequence[str], where: str) -> list[str]:
    names = [] if given is None else [given] if isinstance(given, str) else list(given)
    for name in {*names} - {*known}:
        raise no_such("column", name, where, known)
    return names


def checked_weights(
    weights: Mapping[str, float] | None, known: Sequence[str], where: str
) -> dict[str, float]:
    if not isinstance(weights, Mapping | None):
        raise TallytreeError("column_weights maps names to weights, as in {'region': 2}.")
    weights = weights or {}
    for name in names_in(list(weights), known, where):
        value = weights[name]
        if not (isinstance(value, Real) and isfinite(value) and 0 <= float(value) <= 1e6):
            raise TallytreeError(f"The weight of {name!r} must be 0 to 1,000,000, not {value!r}.")
    return {name: float(value) for name, value in weights.items()}


def _sample(source: Source, fields: list[pa.Field]) -> dict[str, pa.ChunkedArray]:
    """Sampled values of the columns whose type does not settle their role."""
    names = tuple(f.name for f in fields if kind_of(f.type) not in ("nested", "date", "timestamp"))
    if not names:
        return {}
    coded = frozenset(f.name for f in fields if kind_of(f.type) == "text")
    table = source.sample(Request(names, coded), min(SAMPLE_ROWS, SAMPLE_CELLS // len(names)))
    return {name: table[name] for name in names}


def _suggest(field: pa.Field, values: pa.ChunkedArray, rows: int | None) -> _Suggestion:
    kind = kind_of(field.type)
    if kind == "nested":
        return _Suggestion(LEFT_OUT, "it is nested")
    if kind in ("date", "timestamp") or pa.types.is_time(field.type):
        return _Suggestion(LEFT_OUT, _PERIODS)
    if re.fullmatch(r"__index_level_\d+__", field.name):
        return _ROW_LABELS
    if kind == "boolean":
        return _Suggestion(CATEGORICAL, "true or false")
    words = re.findall(r"[a-z0-9]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", field.name).lower())
    last = words[-1] if words else ""
    if kind in ("text", "binary"):
        return _suggest_for_text(values, last)
    column = Column(field.name, NUMERIC, kind)
    numbers = np.concatenate([[], *(as_numbers(chunk, column) for chunk in values.chunks)])
    numbers = numbers[np.isfinite(numbers)]
    # pandas turns whole numbers into floats as soon as one is missing.
    if not len(numbers) or (numbers % 1).any():
        return _Suggestion(NUMERIC, "a quantity")
    if pa.types.is_dictionary(field.type):
        return _Suggestion(CATEGORICAL, "declared as categories")
    dated = words == ["day"] or last in ("date", "dt", "datum") or words[-2:] == ["date", "key"]
    if dated and any(low <= numbers.min() and numbers.max() < high for low, high in _DATE_SPANS):
        return _Suggestion(LEFT_OUT, _PERIODS)
    if field.name in _UNNAMED and len(numbers) >= FEWEST_ROWS and (np.diff(numbers) > 0).all():
        return _ROW_LABELS
    return _suggest_for_integers(numbers, last, rows or len(values))


def _distinct(values: pa.ChunkedArray) -> pa.Array:
    seen = [pc.unique(plain(chunk)) for chunk in values.chunks]
    seen = [part.dictionary_decode() if hasattr(part, "dictionary") else part for part in seen]
    return pc.unique(pa.chunked_array(seen)) if seen else pa.array([])


def _suggest_for_text(values: pa.ChunkedArray, last_word: str) -> _Suggestion:
    present, distinct = len(values) - values.null_count, _distinct(values).drop_null()
    if present >= FEWEST_ROWS and last_word not in _CODE_WORDS:
        spelled = distinct.cast(pa.large_binary())
        length = pc.mean(pc.binary_length(spelled)).as_py() or 0
        if length > 50 and len(distinct) > 0.5 * present:
            return _Suggestion(LEFT_OUT, "it is free text: long values, most of them different")
        if len(distinct) > 0.95 * present:
            if pc.mean(pc.match_substring_regex(spelled, _FRACTION)).as_py() > 0.5:
                return _Suggestion(
                    LEFT_OUT, "it holds numbers as text; clean it, or cast it in a query"
                )
            return _id("nearly every value is different")
    if last_word in _ID_WORDS and len(distinct) > max(0.5 * present, 4):
        return _id("named like one, and most values are different")
    return _Suggestion(CATEGORICAL, f"{len(distinct):,} different values in the sample")


def _suggest_for_integers(numbers: np.ndarray, last_word: str, rows: int) -> _Suggestion:
    distinct, span = len(np.unique(numbers)), np.ptp(numbers) + 1
    if last_word in _ID_WORDS and distinct > max(0.5 * len(numbers), 4):
        return _id("named like one, and most values are different")
    if last_word in _ID_WORDS | _CODE_WORDS:
        return _Suggestion(CATEGORICAL, "whole numbers, named like a code")
    if len(numbers) >= FEWEST_ROWS:
        if distinct == len(numbers) and span <= 4 * rows:
            return _id("a run of whole numbers that never repeat")
        if 1 < span <= NARROW:
            return _Suggestion(
                CATEGORICAL, f"{distinct} whole numbers in a narrow range: codes or ratings"
            )
    return _Suggestion(NUMERIC, "whole numbers, taken as a quantity")
