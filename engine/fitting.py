"""From leaves and the user's options to segments."""

import inspect
import logging
from collections.abc import Mapping, Sized
from dataclasses import asdict, replace
from numbers import Real
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tallytree.cluster import external
from tallytree.cluster.choose_k import MAX_K, choose_k
from tallytree.cluster.methods import EXTERNAL, METHODS, Method
from tallytree.cluster.problem import Fit, Options, Problem
from tallytree.encoding.columns import CATEGORICAL, LEFT_OUT, NUMERIC, Column, Plan
from tallytree.encoding.roles import checked_weights
from tallytree.errors import TallytreeError, listing, one_of, whole_number
from tallytree.leaves import Leaves
from tallytree.parallel import Team
from tallytree.segments import Segments, by_size, clustered_on

log = logging.getLogger("tallytree")

MOST_CELLS = 1 << 26
"""Of leaves times k: the search holds several matrices of that many scores."""


def fit_segments(
    leaves: Leaves,
    k: int | None,
    method: Any,
    *,
    seed: int = 0,
    starts: int = Options.starts,
    min_size: float = 0,
    max_k: int = MAX_K,
    ignore_nulls: bool = False,
    column_weights: Mapping[str, float] | None = None,
    threads: int | None = None,
    **own: Any,
) -> Segments:
    plan = leaves.layout.plan
    usable = [column.name for column in plan.columns if column.role != LEFT_OUT]
    weights = {**plan.column_weights, **checked_weights(column_weights, usable, "the summary")}
    name = EXTERNAL if hasattr(method, "fit_predict") else one_of("method", method, METHODS)
    if name != EXTERNAL and METHODS[name].skips_numbers and plan.having(CATEGORICAL):
        weights |= _only_profiled(plan.having(NUMERIC), weights, name)
    plan = replace(plan, column_weights=weights)
    leaves = replace(leaves, layout=replace(leaves.layout, plan=plan))
    _check_columns(clustered_on(plan), name)
    problem = Problem(leaves.under(clustered_on(plan)), bool(ignore_nulls))
    seed, starts = (
        whole_number("seed", seed, 0, 2**63 - 1),
        whole_number("starts", starts, 1, 10_000),
    )

    # The starts run side by side, which suits these small matrices better than BLAS's threads.
    with Team(threads) as team, threadpool_limits(1, "blas"):
        options = Options(team, seed, starts, _least_weight(min_size, problem))
        if name != EXTERNAL:
            fit = _fit(METHODS[name], name, problem, k, options, max_k, own)
        elif k is None and not own:
            fit = external.fit(problem, method)
        else:
            raise TallytreeError(
                f"Set {listing([*own] or ['k'])} on the scikit-learn clusterer itself."
            )

    count = int(fit.owner.max()) + 1
    tallies = leaves.tallies.grouped(fit.group, count)
    shared = {
        "seed": seed,
        "starts": starts,
        "min_size": min_size,
        "ignore_nulls": bool(ignore_nulls),
    }
    again = shared | {key: np.asarray(value).tolist() for key, value in own.items()}
    numbers, names = by_size(tallies.weight), (None,) * count
    return Segments(
        name, again, leaves, fit.scorer, fit.owner, fit.group, tallies, numbers, names, fit.details
    )


def _fit(
    method: Method,
    name: str,
    problem: Problem,
    k: int | None,
    options: Options,
    max_k: int,
    own: dict[str, Any],
) -> Fit:
    known = list(inspect.signature(method.fit).parameters)[3:]
    if unknown := own.keys() - {*known}:
        raise TallytreeError(
            f"Method {name!r} has no option {listing(sorted(unknown))}. "
            f"Its own are: {listing(known) or 'none'}."
        )
    if not method.takes_k:
        if k is not None:
            raise TallytreeError(
                f"Method {name!r} finds the number of segments itself. Leave out k."
            )
        return method.fit(problem, None, options, **own)
    details = {}
    if k is None and (init := own.get("init")) is not None:
        k = len(init) if isinstance(init, Sized) else 1
    if k is None:
        choice = choose_k(problem, options, whole_number("max_k", max_k, 2, 200))
        k, details = choice.k, {"choice": asdict(choice)}
    _check_k(whole_number("k", k, 1, 2**31), problem, options)
    fit = method.fit(problem, int(k), options, **own)
    return replace(fit, details=fit.details | details)


def _only_profiled(numbers: list[Column], weights: dict[str, float], name: str) -> dict[str, float]:
    if skipped := [column.name for column in numbers if weights.get(column.name, 1)]:
        log.warning("Method %r leaves out numeric columns: %s.", name, listing(skipped))
    return dict.fromkeys(skipped, 0.0)


def _check_columns(plan: Plan, name: str) -> None:
    texts, numbers = ([c.name for c in plan.having(role)] for role in (CATEGORICAL, NUMERIC))
    if not texts and not numbers:
        raise TallytreeError("Every column has weight 0. Give at least one a weight above 0.")
    if name == EXTERNAL:
        return
    for names, taken, kind, other, only in (
        (numbers, METHODS[name].numbers, NUMERIC, CATEGORICAL, "kmeans"),
        (texts, METHODS[name].texts, CATEGORICAL, NUMERIC, "kmodes"),
    ):
        if names and not taken:
            fitting = "kprototypes" if texts and numbers else only
            raise TallytreeError(
                f"Method {name!r} takes no {kind} columns, such as {listing(names, 4)}. "
                f"Use {fitting!r} or 'mixture', or summarize them as {other}."
            )


def _check_k(k: int, problem: Problem, options: Options) -> None:
    if k > problem.distinct:
        raise TallytreeError(
            f"k is {k}, but there are only {problem.distinct} distinct rows or leaves to cluster. "
            f"Use a k of at most {problem.distinct}."
        )
    if k * len(problem.weight) > MOST_CELLS:
        most = MOST_CELLS // len(problem.weight)
        raise TallytreeError(
            f"With this many leaves k can be at most {most:,}. Lower k or max_leaves."
        )
    if k * options.min_size > problem.weight.sum():
        raise TallytreeError(f"The table is too small for {k} segments of min_size. Lower either.")


def _least_weight(min_size: float, problem: Problem) -> float:
    """Below 1, min_size is a share of the rows."""
    total = float(problem.total.weight[0])
    if (
        not isinstance(min_size, Real)
        or not 0 <= min_size * problem.unit ** (min_size >= 1) <= total
    ):
        raise TallytreeError(
            f"min_size must be a share below 1, or a number of rows that the table has, "
            f"not {min_size!r}."
        )
    return float(min_size) * (total if min_size < 1 else problem.unit)
