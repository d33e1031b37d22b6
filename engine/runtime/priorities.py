"""Sampling by a hash of the row's number, so that batches, threads and stops play no part."""

from typing import Any

import numpy as np

from tallytree.runtime.arrays import Floats
from tallytree.runtime.jit import inner, kernel


@inner
def mixed(number: Any) -> Any:
    """64 bits that look random, from the SplitMix64 mixing function."""
    bits = (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits


@inner
def uniform(number: Any) -> float:
    """A value in (0, 1]."""
    return float(np.int64(mixed(number) >> np.uint64(11)) + 1) * 2.0**-53


@kernel
def _prioritize(position: int, weight: Floats, priority: Floats) -> None:
    for row in range(len(weight)):
        priority[row] = weight[row] / uniform(position + row)


def priorities(position: int, weight: Floats) -> Floats:
    """weight / u, with u uniform: the priority sampling of Duffield, Lund and Thorup."""
    priority = np.empty(len(weight))
    _prioritize(position, weight, priority)
    return priority
