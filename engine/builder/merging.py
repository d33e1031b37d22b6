"""Joining summaries whose dictionaries, scales and column orders may differ."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tallytree.builder.builder import SummaryBuilder, empty_tree
from tallytree.builder.ledger import combined
from tallytree.builder.state import State
from tallytree.encoding.columns import CATEGORICAL, LEFT_OUT, NUMERIC, Plan, as_values
from tallytree.errors import TallytreeError, listing
from tallytree.tree.entries import copy_entries

_FAMILIES = dict.fromkeys(("integer", "unsigned", "float"), "numbers")


def merged(states: Iterable[State]) -> State:
    """Holds one input at a time beside the result, so the inputs can be loaded as it goes."""
    result: State | None = None
    for state in states:
        if result is None:
            result = State(state.plan, state.view().copy(), ledger=state.ledger)
            continue
        _check_same_columns(result.plan, state.plan)
        result.ledger = combined([result.ledger, state.ledger])
        result.builder.absorb(_in_types_of(result.plan, _in_order_of(result.plan, state)))
    if result is None:
        raise TallytreeError("There is nothing to merge. Give at least one summary.")
    return result


def _check_same_columns(plan: Plan, other: Plan) -> None:
    mine, theirs = (
        {
            c.name: c.role if c.role == NUMERIC else f"{c.role} {_FAMILIES.get(c.kind, c.kind)}"
            for c in p.columns
            if c.role != LEFT_OUT
        }
        for p in (plan, other)
    )
    if differing := sorted({name for name, _ in mine.items() ^ theirs.items()}):
        first = differing[0]
        raise TallytreeError(
            f"The summaries differ in the columns {listing(differing)}: {first!r} is "
            f"{mine.get(first, 'absent')} in one and {theirs.get(first, 'absent')} in another. "
            "Summarize each with the same columns, categorical and numeric."
        )
    if plan.weight != other.weight:
        raise TallytreeError(
            f"The summaries weight their rows differently ({plan.weight!r} and {other.weight!r}). "
            "Summarize each with the same weight column."
        )


def _in_types_of(plan: Plan, builder: SummaryBuilder) -> SummaryBuilder:
    pairs = zip(builder.dictionaries, plan.having(CATEGORICAL), strict=True)
    return replace(
        builder, dictionaries=[replace(d, values=as_values(d.values, c)) for d, c in pairs]
    )


def _in_order_of(plan: Plan, state: State) -> SummaryBuilder:
    """The state's leaves with their columns in the plan's order, fit only to be absorbed."""
    builder = state.view()
    categorical, numeric = (
        np.array(
            [[c.name for c in state.plan.having(role)].index(c.name) for c in plan.having(role)],
            np.int64,
        )
        for role in (CATEGORICAL, NUMERIC)
    )
    if all((np.diff(order) > 0).all() for order in (categorical, numeric)):
        return builder
    old, count = builder.tree.leaves, builder.tree.n_leaves
    sizes = np.diff(old.counts.offsets)
    offsets = np.append(0, np.cumsum(sizes[categorical]))
    slots = np.arange(offsets[-1]) + np.repeat(
        offsets[np.argsort(categorical)] - old.counts.offsets[:-1], sizes
    )
    tree = empty_tree(plan, builder.tree.shape, offsets)
    old = old._replace(features=old.features._replace(moments=old.features.moments[numeric]))
    copy_entries(old, np.arange(count), slots, tree.leaves, 0)
    tree.nodes.state[:] = builder.tree.nodes.state
    sketch = builder.sketch
    return replace(
        builder,
        dictionaries=[builder.dictionaries[j] for j in categorical],
        sketch=replace(
            sketch,
            values=sketch.values[numeric],
            low=sketch.low[numeric],
            high=sketch.high[numeric],
        ),
        scale=builder.scale.take(numeric),
        watch=replace(builder.watch, kept=builder.watch.kept.of_columns(categorical, numeric)),
        rule=replace(builder.rule, tree=tree),
    )
