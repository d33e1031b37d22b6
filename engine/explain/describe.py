"""What each segment is, and which columns matter."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tallytree.cluster.method import RARE_GROUPS
from tallytree.cluster.segments import Segments
from tallytree.encoding.columns import LEFT_OUT
from tallytree.encoding.groups import ColumnGroup
from tallytree.explain.display import Cell, Grid, Shown
from tallytree.explain.naming import Name, automatic_name, findings, names, null_columns, ranked
from tallytree.explain.profiles import profiles
from tallytree.explain.traits import WEAKEST, Trait, outcome
from tallytree.explain.wording import (
    as_data,
    by_chance,
    count,
    group_text,
    joined,
    percent,
    several,
    short,
)
from tallytree.leaves.reduced import as_counts

MOST_TRAITS = 8
_SHOWN = 5
_FEW = 30
NO_GROUPS = (
    "No small set of alike rows is much more frequent than the large segments lead to expect."
)


@dataclass(frozen=True)
class Segment:
    number: int
    name: str
    rows: float
    share: float
    traits: list[Trait]
    """Those that an automatic name is made of, and then the most telling of the others."""

    profiled: list[Trait]
    """One for each column that was profiled and not clustered on."""

    note: str | None
    rule: str | None
    """For CLICK, the rule that defines the segment; of many, the first few."""

    expected: float | None = None
    """For a rare group, how many such rows the large segments would give by chance."""


@dataclass(frozen=True, repr=False)
class Description(Shown):
    method: str
    rows: float
    unlabelled: float
    """The rows in no segment."""

    exact: bool
    """Whether the figures were counted in a pass over the rows, and not from the leaves."""

    segments: list[Segment]
    """In the order of their numbers."""

    importance: dict[str, float]
    """For each clustered column, from 0 to 1: how much it alone tells of a row's segment."""

    left_out: dict[str, str]
    """The reason for each column that the summary does not hold."""

    groups: list[ColumnGroup]
    """The columns that tell the same thing, and so share a weight."""

    @property
    def basis(self) -> str:
        """Where the figures come from."""
        if self.exact:
            return "Sizes, shares and means were counted in a pass over the rows, and are exact."
        return (
            "Figures come from the summary's leaves, so they can differ a little from the "
            "labels; measure on the source to count them exactly."
        )

    @property
    def rare(self) -> bool:
        """Whether the segments are rare groups."""
        return self.method == RARE_GROUPS

    @property
    def heading(self) -> str:
        rows = several(self.rows, "row")
        if not self.rare:
            return f"{several(len(self.segments), 'segment')} of {rows}"
        groups = several(len(self.segments), "rare group") if self.segments else "No rare groups"
        return f"{groups} in {rows}"

    def _parts(self) -> Iterator[str | Grid]:
        if self.rare:
            yield from self.rare_parts(len(self.segments))
            yield self.basis if self.segments else NO_GROUPS
            return
        yield f"{self.heading}, by {self.method}"
        rows: list[list[str | Cell]] = [
            [str(s.number), count(s.rows), percent(s.share), Cell(s.name, _lines(s))]
            for s in self.segments
        ]
        yield Grid(["#", "rows", "share", "segment"], rows, (0, 1, 2))
        if self.unlabelled:
            share = percent(self.unlabelled / self.rows)
            yield f"In no segment: {several(self.unlabelled, 'row')} ({share})."
        if leading := [name for name, value in self.importance.items() if value >= WEAKEST][:6]:
            yield f"Columns that matter most: {', '.join(map(short, leading))}."
        yield from map(group_text, self.groups[:_SHOWN])
        if self.groups[_SHOWN:]:
            yield f"The report lists {several(len(self.groups) - _SHOWN, 'more such group')}."
        yield self.basis

    def rare_parts(self, most: int) -> Iterator[str | Grid]:
        """The heading, and a table of the first groups."""
        order = ", the most unusual first" if self.segments[1:] else ""
        yield self.heading + (f"; the first {most}" if self.segments[most:] else order)
        rows: list[list[str | Cell]] = [
            [str(s.number), count(s.rows), by_chance(s.expected), Cell(s.name, _lines(s))]
            for s in self.segments[:most]
        ]
        if rows:
            yield Grid(["#", "rows", "by chance", "group"], rows, (0, 1, 2))


@dataclass(frozen=True, repr=False)
class First(Shown):
    """The first few of some rare groups."""

    groups: Description
    most: int

    def _parts(self) -> Iterator[str | Grid]:
        return self.groups.rare_parts(self.most)


def _lines(segment: Segment) -> list[str]:
    lines = [f"{trait.text}: {trait.figures}" for trait in segment.traits[:_SHOWN]]
    lines += [f"(profiled) {trait.text}: {trait.figures}" for trait in segment.profiled[:_SHOWN]]
    return [*lines, segment.note] if segment.note else lines


class _Reading:
    """What is found about each segment, in the order of the fit."""

    def __init__(self, segments: Segments) -> None:
        self.columns = profiles(segments.leaves.layout, segments.stats, segments.total)
        self.found = findings(segments, self.columns)
        self.ranked = [ranked(segments, *pair) for pair in enumerate(self.found)]
        self.automatic = [
            automatic_name(segments, segment, self.columns, self.found[segment], chosen)
            for segment, (chosen, _) in enumerate(self.ranked)
        ]

    @staticmethod
    def of(segments: Segments) -> "_Reading":
        """Segments never change, so they keep it, as they do their cached properties."""
        if "_reading" not in vars(segments):
            vars(segments)["_reading"] = _Reading(segments)
        reading: _Reading = vars(segments)["_reading"]
        return reading


def automatic_names(segments: Segments) -> list[Name]:
    return _Reading.of(segments).automatic


def titles(segments: Segments) -> list[str]:
    """Each segment's name, in the order of the fit."""
    return names(segments, automatic_names(segments))


def describe(segments: Segments) -> Description:
    layout, total, reading = segments.leaves.layout, segments.total, _Reading.of(segments)
    columns, found = reading.columns, reading.found
    named, weight = names(segments, reading.automatic), segments.stats.weight
    *rows, everyone = as_counts(np.append(weight, total.weight)).tolist()
    rules, rare = _rules(segments), segments.method.rare

    def one(segment: int) -> Segment:
        traits = [f.trait for part in reading.ranked[segment] for f in part]
        profiled = (outcome(column, segment) for column in columns if not column.clustered)
        return Segment(
            number := int(segments.labels[segment]),
            named[segment],
            rows[segment],
            share := rows[segment] / everyone,
            traits[:MOST_TRAITS],
            [trait for trait in profiled if trait],
            None if rare else _note(null_columns(found[segment]), share, segments.leaves.n_rows),
            rules.get(number),
            rows[segment] * math.exp(-segments.details["gains"][segment]) if rare else None,
        )

    groups = layout.plan.active_groups if segments.method.discounts_repeats else []
    importance = {c.column.name: c.importance for c in columns if c.clustered}
    return Description(
        segments.method.name,
        everyone,
        everyone - sum(rows) if columns[0].sizes[-1] else 0,
        segments.everyone is not None,
        [one(segment) for segment in np.argsort(segments.labels).tolist()],
        dict(sorted(importance.items(), key=lambda pair: -pair[1])),
        {c.name: c.reason for c in layout.plan.columns if c.role == LEFT_OUT},
        [replace(g, values=tuple(map(as_data, g.values))) for g in groups],
    )


def _rules(segments: Segments) -> dict[int, str]:
    boxes: dict[int, list[str]] = {}
    for rule in segments.rules or ():
        boxes.setdefault(rule.cluster, []).append(rule.text)
    return {
        number: joined([f"({text})" for text in texts], "or", 4) if texts[1:] else texts[0]
        for number, texts in boxes.items()
    }


def _note(nulls: list[str], share: float, n_rows: int) -> str | None:
    if not share:
        return "No row has this label."
    if share < 0.01 and share * n_rows < _FEW:
        return "So few rows can resemble each other by chance. min_size leaves such segments out."
    if not nulls:
        return None
    return (
        f"Missing values set this segment apart, in {joined([short(n) for n in nulls], most=6)}. "
        "If they mean nothing, cluster with ignore_nulls."
    )
