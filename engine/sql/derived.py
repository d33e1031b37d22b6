"""Derived columns as expressions, by the formulas of `encoding.derived`."""

from collections.abc import Callable
from dataclasses import dataclass

from tallytree.encoding.columns import INTERVAL, TAG, Derivation
from tallytree.encoding.derived import date_part
from tallytree.sql.dialects import Dialect


@dataclass(frozen=True)
class _Term:
    """A double. Its operators write SQL."""

    sql: str
    spelling: Dialect

    def _with(self, form: str, other: "_Term | float") -> "_Term":
        right = other.sql if isinstance(other, _Term) else self.spelling.double(other)
        return _Term(form.format(self.sql, right), self.spelling)

    def __add__(self, other: "_Term | float") -> "_Term":
        return self._with("({} + {})", other)

    def __sub__(self, other: "_Term | float") -> "_Term":
        return self._with("({} - {})", other)

    def __mul__(self, other: float) -> "_Term":
        return self._with("({} * {})", other)

    def __floordiv__(self, other: float) -> "_Term":
        return self._with("FLOOR({} / {})", other)

    def __mod__(self, other: float) -> "_Term":
        return self - self // other * other


def derived(value: str, how: Derivation, spelling: Dialect, number: Callable[[], str]) -> str:
    """`value` is the source's column, and `number` gives it as a quantity."""
    if how.part == TAG:
        return f"COALESCE({_has_tag(value, how, spelling)}, FALSE)"
    if how.part == INTERVAL:
        value = number()
        cases = (f"WHEN {value} < {spelling.double(e)} THEN {i} " for i, e in enumerate(how.value))
        return f"CASE {''.join(cases)}WHEN {value} IS NOT NULL THEN {len(how.value)} END"
    if how.source_kind == "text":
        value = f"CAST({value} AS TIMESTAMP)"
    ticks = spelling.cast(spelling.instant(value, how.source_kind), "double")
    return str(date_part(_Term(ticks, spelling), how).sql)


def _has_tag(value: str, how: Derivation, spelling: Dialect) -> str:
    if how.separator is None:
        tag = spelling.text(how.value) if isinstance(how.value, str) else str(how.value)
        return spelling.holds(value, tag or "NULL", isinstance(how.value, str))
    mark = spelling.text(how.separator)
    text = f"{mark} || {spelling.cast(value, 'text')}{spelling.collation} || {mark}"
    for spaced in (f"{how.separator} ", f" {how.separator}"):
        text = f"REPLACE({text}, {spelling.text(spaced)}, {mark})"
    tag = spelling.text(f"{how.separator}{how.value}{how.separator}") or "NULL"
    return spelling.contains.format(text=text, part=tag)
