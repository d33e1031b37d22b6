"""From the user's options and a sample of the source to a plan: roles, weights and groups."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isfinite
from numbers import Real

import numpy as np
import pyarrow as pa

from tallytree.connectors import Request, Source
from tallytree.encoding.blocks import Converter, pack
from tallytree.encoding.columns import (
    CATEGORICAL,
    LEFT_OUT,
    NUMERIC,
    Column,
    Plan,
    as_plain,
    kind_of,
)
from tallytree.encoding.dictionary import sizes_of
from tallytree.encoding.groups import ColumnGroup
from tallytree.encoding.redundancy import Sample, find_groups, rows_to_judge
from tallytree.encoding.roles import distinct_values, suggest
from tallytree.errors import TallytreeError, listing, no_such, one_of

MOST_COLUMNS = 4096
SAMPLE_ROWS = 65_536
SAMPLE_CELLS = 2_000_000

_EXCLUDED, _WEIGHTS, _WATERMARK = "excluded", "the row weights", "the watermark"
_NOT_CHOSEN = "not among those chosen"
ASKED = _EXCLUDED, _WEIGHTS, _WATERMARK, _NOT_CHOSEN
"""The reasons for which the user left a column out."""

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
    weight_kind: str | None = None,
    watermark: str | None = None,
    mark_constants: bool = False,
) -> Plan:
    """Give every column a role. What the user says wins over what the sample suggests.

    A sample cannot prove that a column is constant, so a scan tallies it all the same, and the
    summary leaves it out for as long as it is. `mark_constants` shows that likely outcome.
    """
    known = source.schema.names
    if weight_kind is not None:
        one_of("weight_kind", weight_kind, ("frequency", "sampling"))
    wanted, excluded, as_text, as_number, profiled, *_ = (
        names_in(given, known, source.label)
        for given in (columns, exclude, categorical, numeric, profile, weight, watermark)
    )
    weights = checked_weights(column_weights, known, source.label) | dict.fromkeys(profiled, 0.0)
    named = {*wanted, *as_text, *as_number, *weights} - {*excluded}
    if clash := {*as_text} & {*as_number} or {*as_text, *as_number} & {*excluded, weight}:
        raise TallytreeError(f"{listing(sorted(clash))} was given two roles. Name it once.")

    reasons = dict.fromkeys(excluded, _EXCLUDED)
    if weight is not None:
        reasons[weight] = _WEIGHTS
    if watermark is not None and watermark not in named:
        reasons.setdefault(watermark, _WATERMARK)
    if columns is not None:
        reasons = dict.fromkeys({*known} - named, _NOT_CHOSEN) | reasons
    roles = dict.fromkeys(as_text, CATEGORICAL) | dict.fromkeys(as_number, NUMERIC)
    source.read_as(dict.fromkeys(source.respelt(as_text), "text"))
    fields = [field for field in source.schema if field.name not in reasons]
    if len(fields) > MOST_COLUMNS:
        raise TallytreeError(
            f"{source.label} has {len(fields):,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Choose some with columns= or exclude=."
        )
    table = _sample(source, [*fields, *([] if weight is None else [source.schema.field(weight)])])
    sample = dict(zip(table.column_names, table.columns, strict=True))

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
            # Such decimals can pass 64 bits.
            wide = pa.types.is_decimal(field.type) and field.type.precision > 18
            kind = "text" if wide and role == CATEGORICAL else kind
        else:
            role, reason, is_id = suggest(field, sample.get(name), source.rows)
            if mark_constants and role != LEFT_OUT and len(distinct_values(sample[name])) < 2:
                role, reason = (
                    LEFT_OUT,
                    "it is constant in the sample; it counts if any row differs",
                )
            if role == LEFT_OUT and name in named:
                role = NUMERIC if kind in ("date", "timestamp", "float") else CATEGORICAL
                reason = f"as asked, though {reason}"
        planned.append(
            Column(name, role, kind, reason, name in named, is_id, source.readings.get(name))
        )
    plan = Plan(tuple(planned), weight, weights, weight_kind, watermark=watermark)
    values = (distinct_values(sample[column.name]) for column in plan.having(CATEGORICAL))
    value_bytes = sum(int(sizes_of(own).sum()) for own in values) // max(len(table), 1)
    return replace(plan, groups=_groups(plan, table), value_bytes=value_bytes)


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


def _sample(source: Source, fields: list[pa.Field]) -> pa.Table:
    """Sampled rows of the columns that are not nested."""
    names = tuple(field.name for field in fields if kind_of(field.type) != "nested")
    if not names:
        return pa.table({})
    coded = frozenset(field.name for field in fields if kind_of(field.type) == "text")
    return source.sample(Request(names, coded), min(SAMPLE_ROWS, SAMPLE_CELLS // len(names)))


def _groups(plan: Plan, table: pa.Table) -> tuple[ColumnGroup, ...]:
    """Among the columns that are clustered on."""
    used = [c for c in plan.columns if c.role != LEFT_OUT and plan.column_weights.get(c.name, 1)]
    if not len(table) or all(column.name in plan.column_weights for column in used):
        return ()
    plan = replace(plan, columns=tuple(used))
    step = -(-len(table) // rows_to_judge(len(used)))
    convert, batches = Converter(plan), table.select(plan.read).to_batches()
    block = pack([convert(batch)[::step] for batch in batches if len(batch)])
    whole = plan.weight_kind != "sampling" and not (block.weight % 1).any()
    columns = [block.distinct(j) for j in range(len(block.values))]
    sample = Sample(
        [column.name for column in plan.having(CATEGORICAL)],
        [as_plain(values) for values, _ in columns],
        np.array([codes for _, codes in columns], np.uint16).reshape(-1, len(block)),
        [column.name for column in plan.having(NUMERIC)],
        np.ascontiguousarray(block.numeric[:, : len(block)]),
        block.weight if whole else np.ones(len(block)),
    )
    return find_groups(sample)
