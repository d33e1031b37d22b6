"""Columns that repeat each other count once, unless they are the table's only structure."""

from collections.abc import Callable
from dataclasses import replace

from tallytree.cluster.problem import Fit, Options, Problem
from tallytree.cluster.segments import problem_of
from tallytree.cluster.selection.choose_k import DRAFT, Choice, choose_k
from tallytree.cluster.selection.natural import count_distinct
from tallytree.encoding.groups import CORRELATED
from tallytree.leaves.stats import Leaves

_MOST, _NEARLY_ALL = 0.75, 0.85


def with_chosen_k(
    leaves: Leaves, ignore_nulls: bool, options: Options, max_k: int
) -> tuple[Leaves, Choice]:
    choice = choose_k(problem_of(leaves, ignore_nulls, discount=True), options, max_k)
    if choice.k == 1 and choice.reason != DRAFT and (full := _in_full(leaves)):
        other = choose_k(problem_of(full, ignore_nulls, discount=True), options, max_k)
        if other.k > 1 or other.reason == DRAFT:
            return full, other
    return leaves, choice


def with_given_k(
    leaves: Leaves, ignore_nulls: bool, fit: Callable[[Problem], Fit]
) -> tuple[Leaves, Fit]:
    """If k is well beyond what unrelated columns support, the further segments must come from
    the groups. Then those count in full, if nearly all the distinct segments survive it."""
    problem = problem_of(leaves, ignore_nulls, discount=True)
    found = fit(problem)
    if (full := _in_full(leaves)) is None:
        return leaves, found
    if (distinct := count_distinct(problem, found.group)) > _MOST * (found.owner.max() + 1):
        return leaves, found
    other = fit(problem_of(full, ignore_nulls, discount=True))
    survive = count_distinct(problem, other.group) >= _NEARLY_ALL * distinct
    return (full, other) if survive else (leaves, found)


def _in_full(leaves: Leaves) -> Leaves | None:
    """Without the discounts, if there are any. Correlated numbers alone are one slanted blob."""
    plan = leaves.layout.plan
    if all(group.kind == CORRELATED for group in plan.active_groups):
        return None
    groups = tuple(g if g.kind == CORRELATED else g.in_full() for g in plan.groups)
    return leaves.with_plan(replace(plan, groups=groups))
