"""All that a model holds."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tallytree.cluster.method import Method
from tallytree.cluster.problem import Problem
from tallytree.cluster.scorer import Scorer
from tallytree.encoding.columns import LEFT_OUT, Plan
from tallytree.leaves.stats import GroupStats, Leaves
from tallytree.runtime.arrays import Ints

if TYPE_CHECKING:
    from tallytree.cluster.methods.click.rules import Rule


EDITS = "edits"
"""In the details of a model that was split or combined: its `tier`, `below` and `within`."""

NEXT = "next_number"
"""In a model's details: no segment of its predecessors had this number, or a higher one."""

PRICES = "prices"
"""In a model's details: what was taken off each component's bias to keep it within max_size."""


def clustered_on(plan: Plan) -> Plan:
    """The plan without row weights, and without the columns that are only profiled."""
    columns = (
        replace(column, role=LEFT_OUT) if plan.column_weights.get(column.name, 1) == 0 else column
        for column in plan.columns
    )
    return replace(plan, columns=tuple(columns), weight=None)


def problem_of(leaves: Leaves, ignore_nulls: bool, discount: bool) -> Problem:
    return Problem(leaves.under(clustered_on(leaves.layout.plan)), ignore_nulls, discount)


def by_size(weight: np.ndarray) -> Ints:
    """Number the segments from the largest down."""
    return np.argsort(np.argsort(-weight, kind="stable"))


@dataclass(frozen=True)
class Segments:
    """Arrays by segment are in the order of the fit. Users see `labels`, never that order."""

    method: Method
    options: dict[str, Any]
    """The keywords of `Summary.cluster` that would fit it again, k aside."""

    leaves: Leaves
    """With the columns that are only profiled. The plan also lists those left out, and why."""

    scorer: Scorer
    """Over the slots and numeric columns of `active`."""

    owner: Ints
    """The segment of each of the scorer's components, or -1."""

    group: Ints
    """The segment of each leaf, or -1."""

    stats: GroupStats
    """Each segment's rows, in the layout of `leaves`."""

    labels: Ints
    """Each segment's label."""

    names: tuple[str | None, ...]
    """What the user has named each segment."""

    details: dict[str, Any] = field(default_factory=dict)
    """The method's own, and under "choice" why k was chosen."""

    everyone: GroupStats | None = None
    """All the rows of the last pass, if there was one: `stats` then equal its labels exactly."""

    matched: bool = False
    """Whether the labels come from an earlier model, not from the sizes."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def total(self) -> GroupStats:
        """All rows, those in no segment too."""
        return self.leaves.total if self.everyone is None else self.everyone

    @cached_property
    def active(self) -> Leaves:
        """The leaves with only the columns that decide a label."""
        return self.leaves.under(clustered_on(self.leaves.layout.plan))

    @cached_property
    def problem(self) -> Problem:
        return Problem(self.active, self.ignores_nulls, self.method.discounts_repeats)

    @property
    def next_label(self) -> int:
        """Neither it nor a higher one was ever given out."""
        recorded = self.details.get(NEXT)
        return max(int(self.labels.max()) + 1, recorded if isinstance(recorded, int) else 0)

    @property
    def tiers(self) -> tuple[Ints, Ints]:
        """Each component's tier, and the tier that divides its rows, or 0.

        A row takes the best component of tier 0, then the best of the tier below that, and so on.
        """
        edits, flat = self.details.get(EDITS), np.zeros(len(self.owner), np.int64)
        return (edits["tier"], edits["below"]) if edits else (flat, flat)

    @property
    def within(self) -> list[tuple[str, ...]]:
        """For each segment, the names of those that it was split from, the outermost first."""
        edits = self.details.get(EDITS)
        return [*map(tuple, edits["within"])] if edits else [()] * len(self)

    @property
    def why_k(self) -> str | None:
        reason = self.details.get("choice", {}).get("reason", self.details.get("why_k"))
        return None if reason is None else str(reason)

    @property
    def ignores_nulls(self) -> bool:
        return bool(self.options.get("ignore_nulls"))

    @property
    def rules(self) -> "list[Rule] | None":
        """The segments as rules, if the method's segments are boxes of values."""
        rules_of = self.method.rules
        return rules_of(self.details, self.active, self.labels) if rules_of else None

    @cached_property
    def label_of(self) -> Ints:
        """The label of each component, and -1 at the end, for rows that have no component."""
        return np.append(self.labels, -1).take(np.append(self.owner, -1))
