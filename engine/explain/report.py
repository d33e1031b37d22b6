"""One HTML file that explains a model. It holds no script, and loads nothing."""

from pathlib import Path

import numpy as np

from tallytree.cluster.segments import Segments
from tallytree.explain import charts
from tallytree.explain.describe import describe
from tallytree.explain.display import templates
from tallytree.explain.heatmap import heat_map
from tallytree.explain.profiles import Quantities, profiles
from tallytree.explain.trust import blurred, stability
from tallytree.runtime.atomic import check_output, locked, replacing

MOST_SEGMENTS = 100
"""Only this many, the largest, get a profile and a place in the heat map."""


def write_report(segments: Segments, path: str | Path, rare: Segments | None = None) -> None:
    check_output(path, overwrite=True)
    page = _rare_page(segments) if segments.method.rare else _page(segments, rare)
    with locked(path), replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _rare_page(groups: Segments) -> str:
    return templates().get_template("rare.html").render(rare=describe(groups))


def _page(segments: Segments, rare: Segments | None) -> str:
    leaves, labels, description = segments.leaves, segments.labels, describe(segments)
    largest = np.argsort(-segments.stats.weight, kind="stable")[:MOST_SEGMENTS]
    shown = largest[np.argsort(labels[largest])]
    columns = profiles(leaves.layout, segments.stats, segments.total)
    choice, stable = segments.details.get("choice"), stability(segments)
    merges = segments.method.dendrogram if len(segments) > 1 else None
    pooled = leaves.total.table[0, leaves.layout.offsets[:-1]] / leaves.total.weight[0]
    template = templates().get_template("report.html")
    return template.render(
        about=description,
        rare=None if rare is None else describe(rare),
        shown=[s for s in description.segments if s.number in labels[shown]],
        colour=charts.colour,
        numeric={c.column.name: c for c in columns if isinstance(c, Quantities)},
        place={number: index for index, number in enumerate(labels.tolist())},
        heat=heat_map(columns, shown),
        leaf_map=charts.leaf_map(segments),
        merges=merges and charts.merges(segments, merges(segments.details).linkage()),
        why_k=segments.why_k,
        natural=not choice or choice["natural"] or np.isnan(choice["stability"]).all(),
        evidence=choice and charts.evidence(choice["evidence"], choice["stability"], len(segments)),
        takes_k=segments.method.takes_k,
        n_rows=leaves.n_rows,
        n_leaves=len(leaves),
        blurred=blurred(segments),
        pooled={c.name: s for c, s in zip(leaves.layout.categorical, pooled, strict=True) if s > 0},
        stability=stable,
    )
