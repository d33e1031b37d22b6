"""The CF-tree's absorption threshold, in squared scaled units."""

import numpy as np

from tallytree.runtime.arrays import Floats

MARGIN = 1.15
"""A leaf barely more isolated than the last one kept would go at the next rebuild. Mismatches
are whole, so only distances with numbers need this much more."""

NEAR = 3.0
"""Isolated leaves drift inwards as they take in numbers. A threshold that followed them would let
a flood of ordinary rows miss, so it never falls to less than this many times the usual distance."""


def raised(threshold: float, radii: Floats) -> float:
    """The paper's rule: the lower quartile of the squared radii that the leaves' next merges would
    give, and at least a tenth more than before, so that every rebuild makes progress."""
    radii = radii[np.isfinite(radii) & (radii > threshold)]
    typical = float(np.quantile(radii, 0.25)) if len(radii) else 0.0
    return max(typical, 1.1 * threshold) or 1.0


def steadied(isolation: float, threshold: float, usual: float) -> float:
    """The balanced rule: the isolation of the last leaf that was kept for it, with a margin.

    `threshold` is the one before, and `usual` the rows' mean distance from their leaves.
    """
    return max(MARGIN * isolation, min(threshold, NEAR * usual))
