"""Noticing rows of a new kind, as when a sorted table reaches its next segment.

They would flood the leaves of a close segment before the epoch ends. So they first get leaves of
their own, then pilot rows settle those leaves' modes, and only then do the others follow.
"""

import numpy as np

from tallytree.runtime.arrays import Ints, Singles

STRETCH = 512
DRIFT = 1.15
"""STRETCH rows in a run have drifted if they lie DRIFT times as far from leaves as usual."""

LUMPS = 10.0
"""In some tables neighbouring rows are always alike, as each basket's items are. There a stretch
must also stand out by this many times the usual step from one stretch to the next."""

SEEDS = 16
STRIDE = 16
"""Drifted rows get SEEDS new leaves, and every STRIDE-th row is a pilot."""


def drifted(distance: Singles, usual: float, threshold: float) -> Ints:
    """The rows of the stretches that fit the tree much worse than the last block did."""
    stretches = distance[: len(distance) // STRETCH * STRETCH].reshape(-1, STRETCH)
    means = stretches.mean(axis=1)
    far = means > usual + max((DRIFT - 1) * usual, threshold / 30)
    if far.any() and len(means) > 2:
        by_chance = np.median(stretches.var(axis=1)) / STRETCH
        step = np.median(np.diff(means) ** 2) - 2 * by_chance
        far &= means > usual + LUMPS * np.sqrt(max(step, 0))
    return (np.flatnonzero(far)[:, None] * STRETCH + np.arange(STRETCH)).ravel()


def in_turns(far: Ints, rows: int, capacity: int) -> tuple[Ints, Ints, Ints]:
    """A block's seeds, its pilots, and its other rows."""
    turn, count = np.full(rows, 2), min(SEEDS, capacity // 8)
    turn[::STRIDE] = 1
    turn[far[np.arange(count) * len(far) // max(count, 1)]] = 0
    return np.flatnonzero(turn == 0), np.flatnonzero(turn == 1), np.flatnonzero(turn == 2)
