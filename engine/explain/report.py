"""One HTML file that explains a model. It holds no script, and loads nothing."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tallytree.cluster.methods.hierarchical import Hierarchy
from tallytree.cluster.segments import Segments
from tallytree.cluster.stability import FIRM
from tallytree.cluster.verdict import trust_in
from tallytree.errors import TallytreeError
from tallytree.explain import charts
from tallytree.explain.describe import describe
from tallytree.explain.display import templates
from tallytree.explain.heatmap import heat_map
from tallytree.explain.ks import levels
from tallytree.explain.profiles import Quantities, profiles
from tallytree.explain.wording import cell
from tallytree.runtime.atomic import check_output, locked, replacing

MOST_SEGMENTS = 100
"""Only this many, the largest, get a profile and a place in the heat map."""


MOST_ROWS = 500
"""Of raw rows, in each of their sections."""


def write_report(
    segments: Segments,
    path: str | Path,
    rare: Segments | None,
    examples: pa.Table | None,
    outliers: pa.Table | None,
) -> None:
    check_output(path, overwrite=True)
    rows = {"examples": _cells(segments, examples), "outliers": _cells(segments, outliers)}
    if segments.method.rare:
        page = templates().get_template("rare.html").render(rare=describe(segments), **rows)
    else:
        page = _page(segments, rare, rows)
    with locked(path), replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _cells(segments: Segments, rows: pa.Table | None) -> list[list[str]] | None:
    """A header and the rows, with the columns that tallytree added first."""
    if rows is None:
        return None
    if not isinstance(rows, pa.Table):
        raise TallytreeError("A report takes the tables that `examples` and `outliers` return.")
    ours = (j for j, name in enumerate(rows.column_names) if name.startswith(segments.method.label))
    start = max(ours, default=0)
    rows = rows.select([*range(start, rows.num_columns), *range(start)])[:MOST_ROWS]
    return [
        rows.column_names,
        *([*map(cell, line)] for line in zip(*(c.to_pylist() for c in rows.columns), strict=True)),
    ]


def _page(segments: Segments, rare: Segments | None, rows: dict[str, Any]) -> str:
    leaves, labels, description = segments.leaves, segments.labels, describe(segments)
    largest = np.argsort(-segments.stats.weight, kind="stable")[:MOST_SEGMENTS]
    shown = largest[np.argsort(labels[largest])]
    columns = profiles(leaves.layout, segments.stats, segments.total)
    choice, merges = segments.choice, None
    if isinstance(segments.results, Hierarchy) and len(segments) > 1:
        merges = charts.merges(segments, segments.results.dendrogram.linkage())
    pooled = segments.total.table[0, leaves.layout.offsets[:-1]] / segments.total.weight[0]
    template = templates().get_template("report.html")
    return template.render(
        **rows,
        about=description,
        levels=levels(segments),
        rare=None if rare is None else describe(rare),
        shown=[s for s in description.nested if s.number in labels[shown]],
        colour=charts.colour,
        numeric={c.column.name: c for c in columns if isinstance(c, Quantities)},
        place={number: index for index, number in enumerate(labels.tolist())},
        heat=heat_map(columns, shown),
        leaf_map=charts.leaf_map(segments),
        merges=merges,
        why_k=segments.why_k,
        evidence=choice and charts.evidence(choice.evidence, len(segments)),
        takes_k=segments.method.takes_k,
        n_rows=leaves.n_rows,
        n_leaves=len(segments.origin.pool),
        blurred=segments.origin.blurred,
        pooled={c.name: s for c, s in zip(leaves.layout.categorical, pooled, strict=True) if s > 0},
        stability=trust_in(segments).stability,
        firm=FIRM,
    )
