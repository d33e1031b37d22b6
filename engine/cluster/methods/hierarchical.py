"""A hierarchy of merges by information loss, and by Ward's cost for numbers.

It is built over fine groups of leaves. A row joins a fine group, and each cut only relabels the
groups, so the segments of one cut lie within those of any coarser cut.
"""

from typing import Any

import numpy as np

from tallytree.cluster.agglomerate import Dendrogram, agglomerate, criterion
from tallytree.cluster.family import Family
from tallytree.cluster.latent_classes import LatentClasses
from tallytree.cluster.method import Method
from tallytree.cluster.problem import Fit, Options, Problem
from tallytree.cluster.prototypes import Prototypes
from tallytree.cluster.search import too_many
from tallytree.cluster.seeding import fine_groups
from tallytree.errors import require, whole_number
from tallytree.leaves.stats import Leaves
from tallytree.runtime.arrays import Ints

GROUPS = 256
MOST_GROUPS = 2048


def family(problem: Problem) -> Family:
    return LatentClasses(problem, by_probability=False) if problem.n_slots else Prototypes(problem)


def fit(problem: Problem, k: int, options: Options, groups: int = GROUPS) -> Fit:
    count = max(
        whole_number("groups", groups, 2, MOST_GROUPS), whole_number("k", k, 1, MOST_GROUPS)
    )
    group = fine_groups(problem, count, np.random.default_rng(options.seed))
    solution = family(problem).converge(problem.sums(group, group.max() + 1), rounds=4)
    used, group = np.unique(solution.group, return_inverse=True)
    rule = criterion(problem, ward=True, evidence=False)
    path = agglomerate(rule, problem.sums(group, len(used)), 1, options.min_size)
    owner = path.cut(k)
    if len(used) < k or np.bincount(owner[group], problem.weight).min() < options.min_size:
        raise too_many(k, options)
    details = {"pairs": path.pairs, "losses": path.losses, "fine_group": group}
    return Fit(solution.scorer.take(used), owner, owner[group], details)


def dendrogram_of(details: dict[str, Any]) -> Dendrogram:
    return Dendrogram(len(details["pairs"]) + 1, details["pairs"], details["losses"])


def check(details: dict[str, Any], leaves: Leaves, owner: Ints) -> None:
    pairs, group, components = details["pairs"], details["fine_group"], len(owner)
    shapes = pairs.shape, details["losses"].shape, group.shape
    require(shapes == ((components - 1, 2), (components - 1,), (len(leaves),)), "the merges fit")
    for ids in (pairs, group):
        require(ids.dtype == np.int64 and ((ids >= 0) & (ids < components)).all(), "groups exist")


METHOD = Method(
    "hierarchical", fit, family, discounts_repeats=True, dendrogram=dendrogram_of, check=check
)
