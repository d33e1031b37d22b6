"""Mixtures for several k, from the searches that one choice of k takes."""

from collections.abc import Iterator, Sequence

import numpy as np

from tallytree.cluster.coarse import coarse
from tallytree.cluster.fitting import fitting_threads, segments_of_fit
from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.method import method_named
from tallytree.cluster.problem import Fit, Options, Problem
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.segments import Segments, problem_of
from tallytree.cluster.selection.choose_k import rungs
from tallytree.cluster.selection.ladder import ladder
from tallytree.cluster.selection.structure import with_given_k
from tallytree.leaves.stats import Leaves
from tallytree.runtime.arrays import Floats


def mixtures(
    leaves: Leaves, ks: Sequence[int], seed: int, ignore_nulls: bool, threads: int | None
) -> Iterator[tuple[Segments, float] | None]:
    """Each with its stability; None where that search finds no k segments. The ks rise."""
    method = method_named("mixture")
    with fitting_threads(threads) as thread_pool:
        options = Options(thread_pool, seed)

        def fewest(problem: Problem) -> Fit:
            family, rng = LatentClasses(problem), np.random.default_rng(seed)
            found = ladder(problem, max(ks[0], 2), rng) or {
                1: family.estimate(problem.sums(np.zeros(len(problem.weight), int), 1))
            }
            solution = family.converge(found[max(found)], 1)
            return Fit(solution.scorer, np.arange(max(found)), solution.group)

        quick = coarse(leaves)
        if quick.layout.plan.active_groups:
            quick, _ = with_given_k(quick, ignore_nulls, fewest)
        rough = LatentClasses(problem_of(quick, ignore_nulls, discount=True))
        leaves = leaves.with_plan(quick.layout.plan)
        family = LatentClasses(problem_of(leaves, ignore_nulls, discount=True))

        def finished(rung: tuple[list[Scorer], Floats]) -> tuple[Segments, float] | None:
            if not (fits := rung[0]):
                return None
            k, group = len(fits[0]), rough.converge(fits[0]).group
            solution = family.converge(family.problem.sums(group, k), 3)
            if len(np.unique(solution.group)) < k:
                return None
            fit = Fit(solution.scorer, np.arange(k), solution.group)
            return segments_of_fit(method, {"ignore_nulls": ignore_nulls}, leaves, fit), rung[1][2]

        _ = rough.problem.lines, family.problem.lines  # computed once, before the threads ask
        return iter(thread_pool.map(finished, rungs(rough.problem, options, ks)))
