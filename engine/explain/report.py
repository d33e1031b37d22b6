"""One HTML file that explains a model. It holds no script, and loads nothing."""

from pathlib import Path

import numpy as np

from tallytree.atomic import check_output, locked, replacing
from tallytree.explain import charts
from tallytree.explain.describe import describe
from tallytree.explain.display import templates
from tallytree.explain.heatmap import heat_map
from tallytree.explain.profiles import Quantities, profiles
from tallytree.explain.trust import blurred, stability
from tallytree.segments import Segments

MOST_SEGMENTS = 100
"""Only this many, the largest, get a profile and a place in the heat map."""


def write_report(segments: Segments, path: str | Path) -> None:
    check_output(path, overwrite=True)
    page = _page(segments)
    with locked(path), replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _page(segments: Segments) -> str:
    leaves, numbers, description = segments.leaves, segments.numbers, describe(segments)
    largest = np.argsort(-segments.tallies.weight, kind="stable")[:MOST_SEGMENTS]
    shown = largest[np.argsort(numbers[largest])]
    columns = profiles(leaves.layout, segments.tallies, segments.total)
    choice, stable = segments.details.get("choice"), stability(segments)
    merged = segments.method == "hierarchical" and len(segments) > 1
    pooled = leaves.total.counts[0, leaves.layout.offsets[:-1]] / leaves.total.weight[0]
    template = templates().get_template("report.html")
    return template.render(
        about=description,
        shown=[s for s in description.segments if s.number in numbers[shown]],
        colour=charts.colour,
        numeric={c.column.name: c for c in columns if isinstance(c, Quantities)},
        place={number: index for index, number in enumerate(numbers.tolist())},
        heat=heat_map(columns, shown),
        leaf_map=charts.leaf_map(segments),
        merges=merged and charts.merges(segments),
        choice=choice,
        evidence=choice and charts.evidence(choice["evidence"], len(segments)),
        takes_k=segments.method not in ("click", "scikit-learn"),
        n_rows=leaves.n_rows,
        n_leaves=len(leaves),
        blurred=blurred(segments),
        pooled={c.name: s for c, s in zip(leaves.layout.texts, pooled, strict=True) if s > 0},
        stability=stable,
    )
