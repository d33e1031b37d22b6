"""A condition in SQL, and the plain comparisons among its terms, by which data can be skipped."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import sqlglot
from sqlglot import exp

from tallytree.connectors.columns import value_type
from tallytree.errors import TallytreeError

_SIGNS: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_CASTS = (
    "TRY_CAST(v AS DECIMAL(38, 9))",
    "TRY_CAST(v AS BOOLEAN)",
    "coalesce(epoch_us(TRY_CAST(v AS TIMESTAMPTZ)), epoch_us(TRY_CAST(v AS TIME)))",
)
_MIRRORED = str.maketrans("<>", "><")
_CHANGING = exp.Rand, exp.Uuid, exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp


class _Time(str):
    """The text of a constant such as DATE '2026-01-03', which the text 2026-1-3 also equals."""


class Comparison(NamedTuple):
    term: str
    sign: str
    values: tuple[Any, ...]
    """One; or with "=" and "!=", those of an IN."""

    def may_hold(self, low: Any, high: Any) -> bool:
        """For some value from `low` to `high`. Nulls meet no comparison."""
        if low is None:
            return False
        first = self.values[0]
        with suppress(TypeError):
            match self.sign:
                case "=":
                    return any(not (value < low or value > high) for value in self.values)
                case "!=":
                    return not (low == high and low in self.values)
                case "<" | "<=":
                    return not (low > first or (low == first and self.sign == "<"))
                case _:
                    return not (high < first or (high == first and self.sign == ">"))
        return True


def parsed(where: object, dialect: str = "duckdb") -> exp.Expr:
    """Refuse all but one condition that means the same each time."""
    try:
        [tree] = sqlglot.parse(where, dialect) if isinstance(where, str) else [None]
    except (sqlglot.errors.SqlglotError, ValueError):
        tree = None
    if not isinstance(tree, exp.Condition | exp.Subquery):
        raise TallytreeError(
            f"where must be one condition in SQL, as in \"year = 2026 AND region <> 'north'\", "
            f"not {where!r}."
        )
    named = {call.name.lower() for call in tree.find_all(exp.Anonymous)}
    if tree.find(*_CHANGING) or named & {"now", "today"} or "'now'" in str(where).lower():
        raise TallytreeError(
            "where must choose the same rows each time. Write a date in place of the clock, and "
            "a hash of a key in place of chance."
        )
    return tree


def comparisons(tree: exp.Expr) -> Iterator[Comparison]:
    """Each is true of every row that meets the condition."""
    if isinstance(tree := tree.unnest(), exp.And):
        yield from comparisons(tree.left)
        yield from comparisons(tree.right)
        return
    found: list[tuple[exp.Expr, str, list[exp.Expr]]] = []
    if isinstance(tree, exp.Between) and not tree.args.get("symmetric"):
        found = [(tree.this, ">=", [tree.args["low"]]), (tree.this, "<=", [tree.args["high"]])]
    elif isinstance(listed := tree.this if isinstance(tree, exp.Not) else tree, exp.In):
        found = [(listed.this, "=" if listed is tree else "!=", listed.expressions)]
    elif sign := _SIGNS.get(type(tree)):
        left, right = tree.this, tree.expression
        found = [(left, sign, [right]), (right, sign.translate(_MIRRORED), [left])]
    for term, sign, constants in found:
        if (values := tuple(map(_constant, constants))) and None not in values:
            name = term.name if isinstance(term, exp.Column) and not term.table else term.sql()
            yield Comparison(name, sign, values)


def _constant(node: exp.Expr) -> Any:
    if isinstance(node, exp.Cast) and node.this.is_string:  # As in DATE '2026-01-31'.
        whole = node.is_type("timestamp", "timestampntz") or len(node.this.name) == 10
        timed = whole and node.is_type(*exp.DataType.TEMPORAL_TYPES)
        return _Time(node.this.name) if timed else None
    return node.to_py() if node.is_string or node.is_number else None


def typed(tree: exp.Expr, schema: pa.Schema) -> list[Comparison]:
    """Those of a column with values of its own type, on which Python and SQL agree."""
    found = []
    for term, sign, values in comparisons(tree):
        if (name := column_named(term, schema)) is None:
            continue
        kind, given = value_type(schema.field(name).type), {*map(type, values)}
        timed = pa.types.is_date32(kind) or (pa.types.is_timestamp(kind) and not kind.tz)
        if (given == {str} and kind in (pa.string(), pa.large_string())) or (
            given == {int} and pa.types.is_integer(kind)
        ):
            found.append(Comparison(name, sign, values))
        elif given <= {int, Decimal} and pa.types.is_float64(kind):
            found.append(Comparison(name, sign, tuple(map(float, values))))
        elif given <= {str, _Time} and timed:
            with suppress(pa.ArrowException, ValueError):
                found.append(Comparison(name, sign, tuple(pa.array(values).cast(kind).to_pylist())))
    return found


def column_named(name: str, schema: pa.Schema) -> str | None:
    """SQL ignores letter case."""
    same = (own for own in schema.names if own.lower() == name.lower())
    return name if name in schema.names else next(same, None)


def are_disjoint(one: str, other: str) -> bool:
    """Whether two conditions are seen to hold of no row together."""
    pairs = product(_comparisons_in(one), _comparisons_in(other))
    return any(
        all(_excludes(*read) or _excludes(*read[::-1]) for read in _readings(a, b))
        for a, b in pairs
        if _folded(a.term) == _folded(b.term)
    )


@cache
def _comparisons_in(where: str) -> tuple[Comparison, ...]:
    """A merge sets each condition against every other."""
    return (*comparisons(parsed(where)),)


def _folded(term: str) -> str:
    return term if "'" in term else term.lower()


def _readings(one: Comparison, other: Comparison) -> Iterator[tuple[Comparison, Comparison]]:
    """As written, and as a column of another type would read their texts: '20' is below '100'."""
    yield one, other
    texts = [*one.values, *other.values]
    if not all(isinstance(text, str) for text in texts):
        return
    for values in zip(*map(_read_as_other_types, texts), strict=True):
        if None not in values:
            first, rest = values[: len(one.values)], values[len(one.values) :]
            yield one._replace(values=first), other._replace(values=rest)


@cache
def _read_as_other_types(text: str) -> tuple[Any, ...]:
    with _scratch().cursor() as cursor:
        cursor.execute("SET TimeZone = 'UTC'")
        sql = f"SELECT {', '.join(_CASTS)} FROM (SELECT CAST(? AS TEXT) AS v)"
        return tuple(cursor.execute(sql, [text]).fetchall()[0])


@cache
def _scratch() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})


def _excludes(one: Comparison, other: Comparison) -> bool:
    texts = {isinstance(value, str) for value in (*one.values, *other.values)}
    if len(texts) > 1:
        return False
    if one.sign == "=":
        return not any(other.may_hold(value, value) for value in one.values)
    if one.sign[0] + other.sign[0] != "<>":
        return False
    (high,), (low,) = one.values, other.values
    return bool(high < low or (high == low and (one.sign, other.sign) != ("<=", ">=")))
