"""The distance between modes: the weighted number of columns in which they differ."""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tallytree.runtime.arrays import Codes, Floats, Ints, Singles
from tallytree.runtime.jit import inner
from tallytree.runtime.simd import add_weighted, all_mismatches, drop_matches


class Runs(NamedTuple):
    """Adjacent columns of equal weight, which are counted in integers and weighted once."""

    bounds: Ints  # (runs, 2): first column, last column + 1
    weight: Singles  # (runs,)


def runs_of(weights: Floats) -> Runs:
    groups = [list(group) for _, group in groupby(range(len(weights)), weights.__getitem__)]
    groups = [group for group in groups if weights[group[0]] > 0]
    bounds = np.array([(group[0], group[-1] + 1) for group in groups], np.int64).reshape(-1, 2)
    return Runs(bounds, weights[bounds[:, 0]].astype(np.float32))


@inner
def add_distances(total: Any, runs: Runs, many: Codes, first: int, codes: Codes, i: int) -> Any:
    """Add the mismatches between point i and many others: a vector a column, from `first` on."""
    for run in range(len(runs.weight)):
        start, stop = runs.bounds[run, 0], runs.bounds[run, 1]
        count = all_mismatches(total, many, stop - start)
        for j in range(start, stop):
            count = drop_matches(count, many, first + j, codes[np.uint64(j), np.uint64(i)])
        total = add_weighted(total, count, runs.weight[run])
    return total
