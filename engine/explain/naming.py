"""A short name for each segment, from the few traits that together single it out.

Traits are picked as a rule learner picks conditions: each next one is that which best tells the
segment from the other rows that the name still fits. The leaves show which rows those are, so a
column that only repeats an earlier one adds nothing and is passed over.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tallytree.cluster.segments import Segments
from tallytree.explain.profiles import Categories, Quantities
from tallytree.explain.traits import WEAKEST, Finding, best_finding, still_holds
from tallytree.explain.wording import joined, short
from tallytree.runtime.arrays import Floats, ratio

_CANDIDATES = 32
_LONG = 100
"""A name of this many characters gets no further part."""

_LEAST_GAINS = (0.0, 0.04, 0.08)
"""That the first, second and third part of a name must bring, in nats a row of the segment."""


def findings(segments: Segments, columns: Sequence[Categories | Quantities]) -> list[list[Finding]]:
    """For each segment, its traits in the columns that it was clustered on."""
    found = (
        (best_finding(column, segment) for column in columns if column.clustered)
        for segment in range(len(segments))
    )
    return [[f for f in own if f and f.trait.strength >= WEAKEST] for own in found]


def null_columns(found: Sequence[Finding]) -> list[str]:
    """The columns that most of a segment lacks, if that is much of what sets it apart."""
    nulls = [f.trait for f in found if f.trait.kind == "missing" and f.share >= 0.5]
    whole = sum(f.trait.strength for f in found)
    return [t.column for t in nulls] if sum(t.strength for t in nulls) >= whole / 3 else []


def ranked(
    segments: Segments, segment: int, found: Sequence[Finding]
) -> tuple[list[Finding], list[Finding]]:
    """The traits for the name, in the order in which they narrow it down; and the best others."""
    found = sorted(found, key=lambda f: -f.trait.strength * f.appeal)[:_CANDIDATES]
    stats, own = segments.leaves.stats, segments.group == segment
    if not found or not len(stats):
        return found[:2], found[2:]
    held = np.array([f.profile.held(stats, f.places) for f in found])
    appeal = np.array([f.appeal for f in found])
    worth = appeal * [f.trait.strength for f in found]
    fitting, order, likeness = stats.weight, list[int](), _likeness(held, stats.weight)
    for least in _LEAST_GAINS if own.any() else ():
        gains = _gains(held, fitting, own) * appeal
        best, length = int(gains.argmax()), sum(len(found[i].phrase) for i in order)
        if gains[best] < least or length > _LONG:
            break
        if not order and found[best].share < 0.5:
            # Nothing telling is true of most of its rows, so the name lists what they lean to.
            order = [i for i, f in enumerate(found) if f.share < 0.5][: len(_LEAST_GAINS)]
            break
        order.append(best)
        fitting, appeal = fitting * held[best], appeal * (1 - likeness[best])
        appeal[best] = 0
    # A segment without a leaf of its own is named by its strongest traits that are not alike.
    named, order = len(order) or len(_LEAST_GAINS), order or [0]
    while len(order) < len(found):
        news = worth * (1.001 - likeness[order].max(axis=0))
        news[order] = -1
        order.append(int(news.argmax()))
    return [found[i] for i in order[:named]], [found[i] for i in order[named:]]


def _likeness(held: Floats, weight: Floats) -> Floats:
    """For each two conditions: near 1 if the same leaves meet them, and soon near 0 if not."""
    gaps = held - np.average(held, axis=1, weights=weight)[:, None]
    products = (gaps * weight) @ gaps.T
    spread = np.sqrt(products.diagonal())
    return np.minimum(ratio(products, np.outer(spread, spread)) ** 4, 1)


def _gains(held: Floats, fitting: Floats, own: np.ndarray) -> Floats:
    """FOIL's gain (Quinlan) for each condition, for one of the segment's rows."""
    right, every = held @ (fitting * own), held @ fitting
    lift = ratio(ratio(right, every), ratio(fitting[own].sum(), fitting.sum()))
    return ratio(right, fitting[own].sum()) * np.log(np.maximum(lift, 1))


@dataclass(frozen=True)
class Name:
    """An automatic name, and what it claims: the fields of some traits, with the share of each."""

    text: str
    claims: list[dict[str, Any]]

    def is_true(self, columns: Sequence[Categories | Quantities], segment: int) -> bool:
        by_name = {profile.column.name: profile for profile in columns}
        return bool(self.claims) and all(
            claim["column"] in by_name and still_holds(claim, by_name[claim["column"]], segment)
            for claim in self.claims
        )


def automatic_name(
    segments: Segments,
    segment: int,
    columns: Sequence[Categories | Quantities],
    found: Sequence[Finding],
    chosen: Sequence[Finding],
) -> Name:
    """That of the segment's predecessor, for as long as it is true."""
    inherited = segments.numbering and segments.numbering.inherited
    own = inherited[segment] if inherited else None
    if own and (name := Name(**own)).is_true(columns, segment):
        return name
    nulls = null_columns(found)
    rest = [f for f in chosen if f.trait.column not in nulls]
    if nulls and not rest and segments.method.rare:
        # Many rare groups lack the same columns.
        others = (f for f in found if f.trait.column not in nulls)
        rest = sorted(others, key=lambda f: -f.trait.strength)[:2]
    parts = [f"{joined([short(name) for name in nulls])} missing"] if nulls else []
    parts += [f.phrase for f in rest if f.share >= 0.5]
    if leanings := [f.phrase for f in rest if f.share < 0.5]:
        parts.append(f"more often {'; '.join(leanings)}")
    used = [*(f for f in found if f.trait.column in nulls), *rest]
    text = "; ".join(parts) or ("all rows" if (segments.owner == 0).all() else "nothing stands out")
    return Name(text, [asdict(f.trait) | {"share": f.share} for f in used])


def names(segments: Segments, automatic: Sequence[Name]) -> list[str]:
    """The user's name for each segment, or else one that no other segment has."""
    taken, result = {name for name in segments.names if name}, list(segments.names)
    for segment in np.argsort(segments.labels):
        if result[segment] is None:
            name = automatic[segment].text
            if name in taken:
                name = f"{name} #{segments.labels[segment]}"
            result[segment] = name
            taken.add(name)
    return [name or "" for name in result]
