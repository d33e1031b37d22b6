"""A `SummaryBuilder` in a document. Modes, centres and lanes follow from what is stored."""

from dataclasses import asdict

import numpy as np
import pyarrow.compute as pc

from tallytree.birch.features import FIELDS
from tallytree.builder.builder import RULES, SummaryBuilder, empty_tree, new_watch
from tallytree.builder.settings import MOST_CODES, Budget, Settings
from tallytree.builder.watch import Watch
from tallytree.builder.weights import WeightTotals
from tallytree.encoding.codes import offsets_of
from tallytree.encoding.columns import CATEGORICAL, Column, Plan, as_plain
from tallytree.encoding.dictionary import Dictionary
from tallytree.encoding.sketch import Sketch
from tallytree.errors import require
from tallytree.leaves.recurring import Recurring
from tallytree.runtime.arrays import Ints
from tallytree.storage.envelope import Document
from tallytree.storage.fields import array, count, scale_from, values_from
from tallytree.tree.check import check_links
from tallytree.tree.entries import Entries
from tallytree.tree.nodes import ROOT, Shape, Tree


def builder_record(builder: SummaryBuilder, marks: bool = False) -> Document:
    """Only a checkpoint needs the `marks` of the rows that may yet recur."""
    tree, nodes = builder.tree, builder.tree.nodes
    sizes = nodes.size[: tree.n_nodes]
    positions = nodes.child.reshape(-1, nodes.width)[: tree.n_nodes]
    return {
        "rows": builder.position,
        "weights": asdict(builder.weights),
        "dictionaries": [
            {"values": as_plain(d.values), "code": d.code, "pooled": d.pooled}
            for d in builder.dictionaries
        ],
        "sketch": asdict(builder.sketch),
        "recurring": builder.watch.kept._asdict()
        | {"marks": builder.watch.marks.view(np.uint16) if marks else None},
        "scale": builder.scale._asdict(),
        "leaves": _entries_record(tree.leaves, tree.n_leaves),
        "inner": _entries_record(tree.inner, tree.n_nodes),
        "shape": tree.shape._asdict(),
        "root": nodes.state[ROOT],
        "level": nodes.level[: tree.n_nodes],
        "size": sizes,
        "children": positions[np.arange(nodes.width) < sizes[:, None]],
        "threshold": builder.rule.threshold,
        "rebuilds": builder.rule.rebuilds,
        "usual": builder.rule.usual,
    }


def builder_from(record: Document, settings: Settings, plan: Plan) -> SummaryBuilder:
    budget = Budget.of(settings, plan)
    dictionaries = [
        _dictionary_from(*pair)
        for pair in zip(record["dictionaries"], plan.having(CATEGORICAL), strict=True)
    ]
    offsets = offsets_of([dictionary.n_slots for dictionary in dictionaries])
    shape = Shape(*(count(record["shape"][name]) for name in Shape._fields))
    require(
        2 <= shape.capacity <= settings.max_leaves
        and 3 <= shape.branching <= 1024
        and 2 <= shape.leaf_size <= 1024
        and shape.nbytes(int(offsets[-1]), budget.n_categorical, budget.n_numeric)
        <= settings.memory,
        "the tree fits its budget",
    )
    tree = empty_tree(plan, shape, offsets)
    _fill_tree(tree, record)
    check_links(tree)
    threshold, usual = float(record["threshold"]), float(record["usual"])
    require(0 <= threshold < np.inf and usual >= 0, "the threshold is a distance")
    rule = RULES[settings.rule](tree, threshold, count(record["rebuilds"]), usual)
    rule.refresh()
    sketch = _sketch_from(record["sketch"], budget.n_numeric)
    scale = scale_from(record["scale"], budget.n_numeric)
    weights = WeightTotals(**record["weights"])
    require(
        0 <= weights.total < np.inf and (weights.squares > 0) == (weights.total > 0),
        "weights add up",
    )
    builder = SummaryBuilder(
        budget,
        dictionaries,
        sketch,
        scale,
        rule,
        _watch_from(record["recurring"], budget, offsets),
        plan,
        count(record["rows"]),
        weights,
    )
    builder.check()
    return builder


def _watch_from(record: Document | None, budget: Budget, offsets: Ints) -> Watch:
    watch = new_watch(budget)
    if record is not None:
        copies = array(record["copies"], np.float64, None)
        weight = array(record["weight"], np.float64, len(copies))
        codes = array(record["codes"], np.uint16, budget.n_categorical, len(copies))
        require(
            ((copies >= 1) & (copies * weight < np.inf) & (weight > 0)).all(), "copies are counts"
        )
        require((codes < np.diff(offsets)[:, None]).all(), "recurring values exist")
        numbers = array(record["numbers"], np.float64, budget.n_numeric, len(copies))
        watch.kept = Recurring(copies, weight, codes, numbers)
        if record["marks"] is not None:
            watch.marks = array(record["marks"], np.uint16, None).view(np.uint32)
    return watch


def _entries_record(entries: Entries, used: int) -> Document:
    return {
        "weight": entries.weight[:used],
        "counts": entries.counts.table[:, :used],
        "moments": entries.features.moments[:, :used],
    }


def _fill_entries(entries: Entries, record: Document) -> int:
    weight = array(record["weight"], np.float64, None)
    table, moments, used = entries.counts.table, entries.features.moments, len(weight)
    require(used <= len(entries.weight), "the entries fit the tree")
    entries.weight[:used] = weight
    table[:, :used] = array(record.pop("counts"), np.float64, len(table), used)
    moments[:, :used] = array(record.pop("moments"), np.float64, len(moments), used, FIELDS)
    return used


def _fill_tree(tree: Tree, record: Document) -> None:
    nodes = tree.nodes
    n_leaves = _fill_entries(tree.leaves, record["leaves"])
    n_nodes = _fill_entries(tree.inner, record["inner"])
    nodes.state[:] = n_leaves, n_nodes, count(record["root"])
    level = nodes.level[:n_nodes] = array(record["level"], np.int64, n_nodes)
    sizes = nodes.size[:n_nodes] = array(record["size"], np.int64, n_nodes)
    positions = np.flatnonzero(np.arange(nodes.width) < sizes[:, None])
    children = nodes.child[positions] = array(record["children"], np.int64, len(positions))
    of_leaves = level[positions // nodes.width] == 0
    nodes.leaf_position[children[of_leaves]] = positions[of_leaves]
    nodes.node_position[children[~of_leaves]] = positions[~of_leaves]


def _dictionary_from(record: Document, column: Column) -> Dictionary:
    values = values_from(record["values"], column)
    code = array(record["code"], np.uint16, len(values))
    require(len(pc.unique(values)) == len(values), "a dictionary's values differ")
    given = code[code > 0]
    require(
        len(given) <= MOST_CODES and (given == np.arange(len(given)) + 1).all(), "codes count up"
    )
    return Dictionary(values, code, array(record["pooled"], np.float64, len(values)))


def _sketch_from(record: Document, columns: int) -> Sketch:
    weight = array(record["weight"], np.float64, None)
    require(((weight > 0) & (weight < np.inf)).all(), "sampled rows have weight")
    return Sketch(
        array(record["values"], np.float64, columns, len(weight)),
        weight,
        array(record["priority"], np.float64, len(weight)),
        float(record["priority_threshold"]),
        array(record["low"], np.float64, columns),
        array(record["high"], np.float64, columns),
    )
