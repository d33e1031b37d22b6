"""A SELECT that labels rows as `predict` does.

It follows the kernels step by step: values become codes, numbers are scaled, each component's
score is added up in the scorer's order, and the first best one wins. All arithmetic is in doubles
and every constant is exact, so even ties fall the same way.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallytree.cluster.scorer import TINY
from tallytree.cluster.segments import Segments
from tallytree.connectors.table_names import checked_parts
from tallytree.encoding.columns import MICROSECONDS_A_DAY, NUMERIC, TYPES, Column
from tallytree.encoding.derived import HUGE
from tallytree.encoding.scale import REACH
from tallytree.errors import TallytreeError, listing, one_of
from tallytree.leaves.reduced import free_name
from tallytree.runtime.arrays import Floats
from tallytree.sql.derived import derived
from tallytree.sql.dialects import DIALECTS, Dialect, Postgres

MOST_COLUMNS = 800
MOST_VALUES = 1600
MOST_TERMS = 20_000
"""DuckDB nests 1,000 operators and PostgreSQL selects 1,664 values. Terms take time to plan."""

_DATED = ("date", "timestamp")
_SQL_TYPES = {"text": "text", "float": "double", "binary": "varbinary", "boolean": "boolean"}

Step = dict[str, str]
"""Named expressions, which may use those of earlier steps."""


def to_sql(
    segments: Segments, table: str, dialect: str, column: str | None, names: Sequence[str] | None
) -> str:
    """`column` names the label. `names`, by segment, adds a column that holds them."""
    spelling = DIALECTS[
        one_of("dialect", "postgres" if dialect == "postgresql" else dialect, DIALECTS)
    ]
    parts, taken = checked_parts(table), [c.name for c in segments.leaves.layout.plan.columns]
    if column is not None and not (isinstance(column, str) and column and column.isprintable()):
        raise TallytreeError(f"column must be a name for the label, not {column!r}.")
    _check(segments, spelling)
    label = column or free_name(segments.method.label, taken)
    prefix = next(
        start
        for start in (f"tt{n or ''}_" for n in count())
        if not any(name.lower().startswith(start) for name in (*taken, *parts, label))
    )
    steps = _Writer(segments, spelling, prefix).steps()
    added = {label: f"{prefix}label"}
    if names:
        pairs = sorted(zip(segments.labels.tolist(), names, strict=True))
        cases = (f"WHEN {n} THEN {spelling.text(name) or 'NULL'}" for n, name in pairs)
        added[free_name(f"{label}_name", taken)] = f"CASE {prefix}label {' '.join(cases)} END"
    outputs = ", ".join(f"{value} AS {spelling.identifier(name)}" for name, value in added.items())
    row = f"{prefix}row"
    origin, carried = f"{'.'.join(map(spelling.identifier, parts))} AS {row}", "*"
    own, fence = None, ""
    if isinstance(spelling, Postgres):
        # It has no "all columns but", so the table's row travels as one value. OFFSET 0 keeps
        # the planner from copying an expression to every place that uses it.
        carried, own, fence = row, f"({row}).*", " OFFSET 0"
    queries = []
    for i, step in enumerate(steps):
        listed = "".join(f",\n    {value} AS {name}" for name, value in step.items())
        queries.append(
            f"{prefix}step{i} AS (\n  SELECT {carried}{listed}\n  FROM {origin}{fence}\n)"
        )
        origin, carried = f"{prefix}step{i}", "*"
    own = own or spelling.without([name for step in steps for name in step])
    query = f"WITH {', '.join(queries)}\nSELECT {own}, {outputs}\nFROM {origin}"
    if spelling.longest and len(query.encode()) > spelling.longest:
        raise TallytreeError(
            f"This model's SQL has {len(query.encode()):,} bytes, and {spelling.name} takes "
            f"{spelling.longest:,}. Use fewer columns or segments, or write the labels with assign."
        )
    return query


def _check(segments: Segments, spelling: Dialect) -> None:
    names, components = segments.active.layout.plan.used, len(segments.scorer)
    values = len(names) + 3 * len(segments.active.layout.numeric) + components
    if len(names) > MOST_COLUMNS or values > MOST_VALUES or len(names) * components > MOST_TERMS:
        raise TallytreeError(
            f"This model is too large for SQL: it scores {len(names):,} columns for each of "
            f"{components:,} groups. Use fewer of either, or write the labels with assign."
        )
    spellings = Counter(
        c.name.lower() for c in segments.leaves.layout.plan.columns if not c.derived
    )
    clashing = [name for name in segments.active.layout.plan.read if spellings[name.lower()] > 1]
    if clashing and not isinstance(spelling, Postgres):
        raise TallytreeError(
            f"{spelling.name} cannot tell {listing(clashing)} from a name that differs only in "
            "letter case. Rename the column and summarize again."
        )


def _passes_for_typed(values: pa.Array) -> bool:
    """Whether a loader could take the text for booleans or numbers, and so spell it differently."""
    known = values.drop_null()
    typed = r"(?i)^ *(yes|no|[ynft]|true|false|[-+]?[\d.]+) *$"
    usual = r"^(true|false|0|-?[1-9]\d*)$"
    others, respelt = (pc.match_substring_regex(known, p).false_count for p in (typed, usual))
    return bool(respelt and not others)


class _Writer:
    def __init__(self, segments: Segments, spelling: Dialect, prefix: str) -> None:
        self._segments, self._layout = segments, segments.active.layout
        self._spelling, self._double, self._prefix = spelling, spelling.double, prefix
        self._readings = {c.name: c.reading for c in segments.leaves.layout.plan.columns}
        self._missing = {c.name: c.missing for c in segments.leaves.layout.plan.columns}
        self._can_be_unknown = bool(self._layout.categorical) and not segments.active.pooled.any()
        """Whether a row can be wholly unknown. A pool takes in any value."""

    def steps(self) -> list[Step]:
        layout, scorer, prefix = self._layout, self._segments.scorer, self._prefix
        steps: list[Step] = [{}, {}, {}, {}]
        terms = [[self._double(bias if scorer.linear else 0)] for bias in scorer.bias]
        divisor = np.zeros((1 + len(scorer.table), 0)) if scorer.divisor is None else scorer.divisor
        terms += [[self._double(first)] for first in divisor[0]]
        unknown, tables = [], np.hstack([scorer.table, divisor[1:]])
        for j, column in enumerate(layout.categorical):
            code, table = f"{prefix}code{j}", tables[layout.slots(j)]
            steps[0][code], kept = self._code(column, layout.values[j], table)
            unknown.append(f"{code} = 1")
            for own, scores in zip(terms, table[kept].T, strict=True):
                own += self._lookup(code, scores)
        for j, column in enumerate(layout.numeric):
            steps[0][z := f"{prefix}number{j}"] = self._number(column)
            unknown.append(f"{z} IS NULL")
            z = self._scaled(j, z, steps[1:])
            for c, own in enumerate(terms[: len(scorer)]):
                own.append(self._parabola(z, j, c))
        sums = ["\n      + ".join(own) for own in terms]
        for c, below in enumerate(sums[len(scorer) :]):
            sums[c] = f"({sums[c]}) / GREATEST({below}, {self._double(TINY)})"
        scores = {
            f"{prefix}score{c}": own if scorer.linear else f"{self._double(bias)} + ({own})"
            for c, (bias, own) in enumerate(zip(scorer.bias, sums, strict=False))
        }
        *choices, label = self._choices(list(scores))
        if self._can_be_unknown:
            [(name, winner)] = label.items()
            label = {name: f"CASE WHEN {' AND '.join(unknown)} THEN -1\n    ELSE {winner} END"}
        return [step for step in (*steps, scores, *choices, label) if step]

    def _parabola(self, z: str, j: int, component: int) -> str:
        scorer, double = self._segments.scorer, self._double
        centre, half_precision, log_normalizer = (
            a[j, component] for a in (scorer.centre, scorer.half_precision, scorer.log_normalizer)
        )
        if scorer.absolute:
            return f"COALESCE({double(-half_precision)} * ABS({z} - {double(centre)}), 0)"
        # The gap is spelt in two ways: DuckDB's time to plan grows with the square of the
        # repeated expressions, and POWER need not round as a product does.
        square = f"({z} - {double(centre)}) * ({z} + {double(-centre)})"
        score = f"{double(log_normalizer)} - {double(half_precision)} * ({square})"
        if scorer.floor == -np.inf:
            return f"COALESCE({score}, 0)"
        return f"CASE WHEN {z} IS NULL THEN 0 ELSE GREATEST({score}, {double(scorer.floor)}) END"

    def _choices(self, scores: Sequence[str]) -> list[Step]:
        """Each tier's highest score, and then its label, from the lowest tier up."""
        (tier, below), labels, prefix = self._segments.tiers, self._segments.label_of, self._prefix
        # The highest has a step of its own, or a database may copy it into every WHEN.
        steps: list[Step] = [{}]
        for own in range(tier.max(), -1, -1):
            members, top = np.flatnonzero(tier == own).tolist(), f"{prefix}top{own or ''}"
            results = {
                scores[c]: f"{prefix}label{below[c]}" if below[c] else labels[c] for c in members
            }
            cases = "".join(
                f"\n      WHEN {score} THEN {label}" for score, label in results.items()
            )
            if len(members) > 1:
                steps[0][top] = f"GREATEST({', '.join(results)})"
            winner = f"CASE {top}{cases}\n    END" if len(members) > 1 else str(*results.values())
            steps.append({f"{prefix}label{own or ''}": winner})
        return steps

    def _source(self, column: Column) -> str:
        value = self._spelling.column(f"{self._prefix}row", column.origin)
        value = self._spelling.as_read(value, self._readings.get(column.origin))
        if codes := self._missing.get(column.origin):
            text, listed = isinstance(codes[0], str), filter(None, map(self._constant, codes))
            held = self._spelling.cast(value, "text" if text else "double")
            held += self._spelling.collation * text
            value = (
                f"CASE WHEN {held} IN ({', '.join(listed) or 'NULL'}) THEN NULL ELSE {value} END"
            )
        if how := column.derived:
            whole = Column(how.source, NUMERIC, how.source_kind)
            return derived(value, how, self._spelling, lambda: self._number(whole))
        return self._spelling.instant(value, column.kind) if column.kind in _DATED else value

    def _code(self, column: Column, values: pa.Array, table: Floats) -> tuple[str, list[int]]:
        """An expression for a value's code, from 1, and the slot that each code stands for.

        Values that score alike share a code. The first is for values that have no slot.
        """
        spelling, value = self._spelling, self._source(column)
        if column.kind == "text" and _passes_for_typed(values):
            # A function that takes only text, so that the query fails if it was loaded so.
            value = f"LTRIM({value}, '')"
        elif column.kind in _SQL_TYPES:
            value = spelling.cast(value, _SQL_TYPES[column.kind])
        if column.kind == "text":
            value += spelling.collation
        elif column.kind == "float":
            value = f"CASE WHEN ABS({value}) <= {self._double(np.inf)} THEN {value} END"
        elif column.kind in _DATED:
            values = values.cast(TYPES["timestamp"], safe=False).cast(pa.int64())
        kept, cases, null = [0], [], 1
        codes = {} if self._can_be_unknown else {table[0].tobytes(): 1}
        for slot, known in enumerate(values.to_pylist(), 1):
            if (code := codes.setdefault(table[slot].tobytes(), len(kept) + 1)) > len(kept):
                kept.append(slot)
            if known is None:
                null = code
            elif code > 1 and (constant := self._constant(known)) is not None:
                cases.append(f"\n      WHEN {constant} THEN {code}")
        rest = "1" if null == 1 else f"CASE WHEN ({value}) IS NULL THEN {null} ELSE 1 END"
        return f"CASE {value}{''.join(cases)}\n      ELSE {rest} END" if cases else rest, kept

    def _constant(self, value: Any) -> str | None:
        if isinstance(value, str):
            return self._spelling.text(value)
        if isinstance(value, bytes):
            return self._spelling.binary(value)
        return self._double(value) if isinstance(value, float) else str(value).upper()

    def _lookup(self, code: str, scores: Floats) -> list[str]:
        """The term for one column and component; none where it is always 0."""
        usual = Counter(scores.tolist()).most_common(1)[0][0]
        others = np.flatnonzero(scores != usual)
        if not len(others):
            return [self._double(usual)] if usual else []
        if len(others) > 1 and (quick := self._spelling.lookup(code, scores.tolist())):
            return [quick]
        cases = " ".join(f"WHEN {i + 1} THEN {self._double(scores[i])}" for i in others)
        return [f"CASE {code} {cases} ELSE {self._double(usual)} END"]

    def _number(self, column: Column) -> str:
        """In the user's units; null for NaN, for infinities and for what is nearly so."""
        spelling, value = self._spelling, self._source(column)
        value = spelling.cast(
            spelling.cast(value, "int") if column.kind == "boolean" else value, "double"
        )
        if column.kind in _DATED:
            value = f"{value} / {self._double(MICROSECONDS_A_DAY)}"
        # PostgreSQL raises an error where a square is too small for a double.
        tiny = f"WHEN ABS({value}) < 1e-145 THEN 0 " if isinstance(spelling, Postgres) else ""
        return f"CASE {tiny}WHEN ABS({value}) <= {self._double(HUGE)} THEN {value} END"

    def _scaled(self, j: int, value: str, steps: Sequence[Step]) -> str:
        """Add the steps of `encoding.scale` for one column, and give the name of the last."""
        scale, double = self._layout.scale, self._double
        u = f"{self._prefix}shifted{j}"
        steps[0][u] = f"({value} - {double(scale.centre[j])}) / {double(scale.spread[j])}"
        if scale.gain[j] > 0:
            logged = f"SIGN({u}) * ({double(scale.gain[j])} * LN(1 + ABS({u})))"
            steps[1][u := f"{self._prefix}logged{j}"] = logged
        if np.isfinite(scale.knee[j]):
            knee = double(scale.knee[j])
            beyond = f"(ABS({u}) - {knee})"
            far = f"SIGN({u}) * ({knee} + {beyond} / (1 + {beyond} / {double(REACH)}))"
            bent = f"CASE WHEN ABS({u}) > {knee} THEN {far} ELSE {u} END"
            steps[2][u := f"{self._prefix}bent{j}"] = bent
        return u
