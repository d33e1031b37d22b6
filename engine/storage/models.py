"""The document of a model file."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from tallytree.birch.features import FIELDS
from tallytree.builder.settings import MOST_CODES
from tallytree.cluster import methods
from tallytree.cluster.method import EXTERNAL, method_named
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.segments import Segments
from tallytree.encoding.columns import CATEGORICAL, NUMERIC
from tallytree.errors import TallytreeError, require
from tallytree.leaves.stats import GroupStats, Layout, Leaves
from tallytree.storage import envelope
from tallytree.storage.envelope import Document
from tallytree.storage.fields import (
    array,
    count,
    plan_from,
    plan_record,
    scale_from,
    text,
    values_from,
    values_record,
)
from tallytree.tree.check import check_stats


def _plain(value: Any) -> Document:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def segments_record(segments: Segments) -> Document:
    layout = segments.leaves.layout
    return {
        "kind": "model",
        "method": segments.method.name,
        "options": segments.options,
        "plan": plan_record(layout.plan),
        "values": [
            values_record(*pair) for pair in zip(layout.values, layout.categorical, strict=True)
        ],
        "scale": layout.scale._asdict(),
        "low": layout.low,
        "high": layout.high,
        "rows": segments.leaves.n_rows,
        "leaves": _plain(segments.leaves.stats),
        "scorer": _plain(segments.scorer),
        "owner": segments.owner,
        "group": segments.group,
        "segments": _plain(segments.stats),
        "everyone": None if segments.everyone is None else _plain(segments.everyone),
        "labels": segments.labels,
        "names": segments.names,
        "matched": segments.matched,
        "details": segments.details,
    }


def load_segments(path: str | Path) -> Segments:
    with envelope.reading(path) as document:
        if document["kind"] == "summary":
            raise TallytreeError(f"{str(path)!r} is a summary. Give a model, as `cluster` writes.")
        return segments_from(document)


def segments_from(document: Document) -> Segments:
    plan, method = plan_from(document["plan"]), document["method"]
    require(method in (*methods.NAMES, EXTERNAL), "the method is known")
    columns = zip(document["values"], plan.having(CATEGORICAL), strict=True)
    values, width = tuple(values_from(*pair) for pair in columns), len(plan.having(NUMERIC))
    require(all(len(known) <= MOST_CODES for known in values), "values fit their codes")
    low, high = (array(document[name], np.float64, width) for name in ("low", "high"))
    layout = Layout(plan, values, scale_from(document["scale"], width), low, high)
    leaves = Leaves(layout, _stats_from(document["leaves"], layout, None), count(document["rows"]))
    require(len(leaves) and leaves.stats.weight.all(), "every leaf holds a row")

    labels = array(document["labels"], np.int64, None)
    k = len(labels)
    require(len(np.unique(labels[(labels >= 0) & (labels < 2**31)])) == k > 0, "labels differ")
    owner, group = (
        array(document["owner"], np.int64, None),
        array(document["group"], np.int64, len(leaves)),
    )
    require(all(ids.min() >= -1 and ids.max() < k for ids in (owner, group)), "segments exist")
    names = tuple(None if name is None else text(name) for name in document["names"])
    require(len(names) == k, "every segment has a place for its name")
    everyone = document["everyone"] and _stats_from(document["everyone"], layout, 1)
    segments = Segments(
        method_named(method),
        dict(document["options"]),
        leaves,
        Scorer(**document["scorer"]),
        owner,
        group,
        _stats_from(document["segments"], layout, k),
        labels,
        names,
        dict(document["details"]),
        everyone or None,
        bool(document["matched"]),
    )
    _check_scorer(segments)
    if check := segments.method.check:
        check(segments.details, segments.active, owner)
    return segments


def _stats_from(record: Document, layout: Layout, groups: int | None) -> GroupStats:
    weight = array(record["weight"], np.float64, groups)
    counts = array(record["counts"], np.float64, len(weight), int(layout.offsets[-1]))
    moments = array(record["moments"], np.float64, len(weight), len(layout.numeric), FIELDS)
    check_stats(weight, counts.T, layout.offsets, moments.transpose(1, 0, 2))
    return GroupStats(weight, counts, moments)


def _check_scorer(segments: Segments) -> None:
    scorer, layout, components = segments.scorer, segments.active.layout, len(segments.owner)
    require(layout.plan.read, "there is a column")
    parts = [array(scorer.bias, np.float64, components)]
    parts.append(array(scorer.table, np.float64, int(layout.offsets[-1]), components))
    for curve in (scorer.centre, scorer.half_precision, scorer.log_normalizer):
        parts.append(array(curve, np.float64, len(layout.numeric), components))
    require(all(np.isfinite(part).all() for part in parts), "scores are finite")
    if choice := segments.details.get("choice"):
        text(choice["reason"])
        array(choice["smallest"], np.float64, len(array(choice["evidence"], np.float64, None)))
