"""Searching for a mixture again, on a sample of single rows.

Leaves depend on the order of the rows. Where segments stand well apart that makes no difference. In
most real tables, though, many divisions fit about as well, and the leaves decide which one wins. So
everything that a fit depends on is taken anew from a sample that is the same in any order: the
scale, the groups of columns, k if it was chosen, and the search.
"""

from dataclasses import replace

import numpy as np

from tallytree.cluster.family import Solution
from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.limits import size_in_evidence
from tallytree.cluster.problem import Options, Problem
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.segments import Segments, by_size
from tallytree.cluster.selection.choose_k import choose_k
from tallytree.cluster.selection.ladder import ladder
from tallytree.cluster.selection.stability import Stability, replicated
from tallytree.encoding.columns import TAG, as_plain
from tallytree.encoding.redundancy import Sample, find_groups, rows_to_judge
from tallytree.encoding.sketch import Sketch
from tallytree.leaves.sample import SampledRows
from tallytree.leaves.stats import Leaves
from tallytree.runtime.threads import ThreadPool

SMALLEST = 0.015
"""A model with a smaller share in a natural or asked-for segment stays: a sample would lose it.
Nor can a sample show a far smaller natural segment that the leaves of all the rows do not."""

MOST_SEGMENTS = 16


def is_open_to_search(segments: Segments) -> bool:
    """Whether a sample can show the segments, and nobody relies on them yet."""
    choice = segments.details.get("choice")
    if segments.matched or any(segments.names) or "searched" in segments.details:
        return False
    if not segments.method.probabilistic or len(segments) > MOST_SEGMENTS:
        return False
    if choice and not choice["natural"]:
        return True
    share = segments.stats.weight / segments.total.weight[0]
    large = (
        (share >= SMALLEST) | (share * segments.leaves.evidence < 2)
    ).all()  # Or one stray row.
    return bool(large and (choice or len(segments) > 1))


def searched_again(
    segments: Segments, rows: SampledRows, thread_pool: ThreadPool
) -> Segments | None:
    """None where the sample does not improve on the leaves. `rows` has the active columns."""
    choice = segments.details.get("choice")
    leaves = _refitted(segments, rows)
    moved = replace(segments, leaves=leaves)
    sample, slots = rows.pooled_leaves(moved.active)
    problem = Problem(sample, segments.ignores_nulls, discount=True)
    family, least = (
        LatentClasses(problem),
        size_in_evidence("min_size", segments.options["min_size"], leaves),
    )
    if choice and choice["natural"]:
        least = max(least, SMALLEST / 3 * leaves.evidence)
    options = Options(
        thread_pool, segments.options["seed"], min_size=least * sample.evidence / leaves.evidence
    )

    details = {key: value for key, value in segments.details.items() if key != "choice"}
    if choice:
        new = choose_k(problem, options, choice["max_k"])
        details["choice"], fits = choice | new.details(), new.fits
    else:
        found = replicated(problem, options, lambda part, rng: ladder(part, len(segments), rng))
        fits = [own[len(segments)] for own in found if len(segments) in own]
    if not fits:
        return None
    first, *others = sorted(
        thread_pool.map(lambda fit: family.converge(fit, 3), fits), key=lambda fit: -fit.objective
    )
    best, k = family.converge(first.scorer, 40, 1e-5), len(first.scorer)
    if best.sizes(problem.weight).min() <= options.min_size:
        return None
    if not choice and best.objective < _from_leaves(segments, rows, family).objective:
        return None
    details["searched"] = True
    if others:
        stability = Stability.of(best.group, [fit.group for fit in others], problem.weight, k)
        details["stability"] = vars(stability)
    scorer = replace(best.scorer, table=best.scorer.table[slots])
    return _scored_by(moved, scorer, details)


def _refitted(segments: Segments, rows: SampledRows) -> Leaves:
    """The model's leaves, under the scale and the groups that the sample gives."""
    layout, leaves = segments.active.layout, segments.leaves
    scale = Sketch(rows.numbers, rows.weight, rows.weight, 0.0, layout.low, layout.high).scale(
        layout.scale_name
    )
    leaves = leaves.rescaled(leaves.positions(layout.plan.used)[2], scale)
    plan = leaves.layout.plan
    if all(name in plan.column_weights for name in layout.plan.used) or any(
        max(group.weights) == min(group.weights) == 1 for group in plan.groups
    ):
        return leaves
    first = rows.take(np.arange(min(len(rows.weight), rows_to_judge(len(layout.plan.used)))))
    counted = rows.complete and leaves.evidence == leaves.total.weight[0]
    single = [j for j, column in enumerate(layout.categorical) if column.part != TAG]
    sample = Sample(
        [layout.categorical[j].name for j in single],
        [[..., *as_plain(layout.values[j])] for j in single],
        first.codes[single],
        [column.name for column in layout.numeric],
        first.numbers,
        first.weight if counted else np.ones(len(first.weight)),
    )
    return leaves.with_plan(replace(plan, groups=find_groups(sample)))


def _from_leaves(segments: Segments, rows: SampledRows, family: LatentClasses) -> Solution:
    """The sampled rows as the model divides them now."""
    layout = segments.active.layout
    scaled = layout.scale.apply(rows.numbers)
    group, _ = segments.scorer.best(layout.offsets, rows.codes, scaled, len(rows.weight))
    return family.converge(family.problem.sums(group, len(segments)), 1)


def _scored_by(segments: Segments, scorer: Scorer, details: dict[str, object]) -> Segments:
    k, group = len(scorer), LatentClasses(segments.problem).converge(scorer, 1).group
    stats = segments.leaves.stats.grouped(group, k)
    fitted = segments.method, segments.options, segments.leaves, scorer, np.arange(k), group
    return Segments(*fitted, stats, by_size(stats.weight), (None,) * k, details)
