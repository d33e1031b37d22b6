"""Chance that depends on a row's number alone, so not on batches, threads or interruptions."""

import numpy as np

from tallytree.arrays import Floats, Ints
from tallytree.jit import inner, kernel


@inner
def _uniform(number: int) -> float:
    """A value in (0, 1], from the SplitMix64 mixing function."""
    bits = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(bits >> np.uint64(11)) + 1) * 2.0**-53


@kernel
def _prioritize(position: int, weight: Floats, priority: Floats) -> None:
    for row in range(len(weight)):
        priority[row] = weight[row] / _uniform(position + row)


def priorities(position: int, weight: Floats) -> Floats:
    """Each row's weight over a uniform draw. It passes a bar with chance weight / bar."""
    priority = np.empty(len(weight))
    _prioritize(position, weight, priority)
    return priority


def lots(position: int, weight: Floats, bar: float) -> Ints:
    """The rows that are drawn, each with chance weight / bar."""
    return np.flatnonzero(priorities(position, weight) > bar)
