"""A group of columns that tell the same thing, and so share one column's weight."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

REPEATED = "repeat each other"
CORRELATED = "are correlated"
DUMMIES = "are dummies of one column"
MISSING = "are missing together"
SHARED_VALUE = "hold one value together"


@dataclass(frozen=True)
class ColumnGroup:
    kind: str
    """What the columns do, as one of the phrases above."""

    columns: tuple[str, ...]
    weights: tuple[float, ...]
    """How much each column counts; or, with `values`, how much holding its value does."""

    values: tuple[Any, ...] = ()
    """Where the columns only hold one value each in the same rows, such as null: those values."""

    alone: bool = False
    """Whether no columns outside the groups depend on each other. The groups may then be the
    table's only structure, so the tree keeps their rows apart."""

    def in_full(self) -> "ColumnGroup":
        return replace(self, weights=(1.0,) * len(self.columns))

    def among(self, names: Collection[str]) -> "ColumnGroup | None":
        """The group without the other columns, whose weight goes back to those that stay."""
        kept = [i for i, name in enumerate(self.columns) if name in names]
        if len(kept) < 2:
            return None
        share = (len(kept) - 1) / (len(self.columns) - 1)
        return ColumnGroup(
            self.kind,
            tuple(self.columns[i] for i in kept),
            tuple(round(1 / (1 + (1 / self.weights[i] - 1) * share), 6) for i in kept),
            tuple(self.values[i] for i in kept if self.values),
            self.alone,
        )
