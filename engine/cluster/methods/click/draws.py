"""Rows drawn from the leaves' counts. They show how overlapping boxes share out a leaf."""

import numpy as np
from scipy import sparse

from tallytree.cluster.scorer import Scorer
from tallytree.leaves.stats import Leaves
from tallytree.runtime.arrays import Floats, Ints

DRAWS = 1 << 15


class Draws:
    def __init__(self, leaves: Leaves, seed: int) -> None:
        stats, self._offsets = leaves.stats, leaves.layout.offsets
        rng, shares = np.random.default_rng(seed), stats.weight / stats.weight.sum()
        repeats = np.ceil(DRAWS * shares).astype(np.int64)
        self._leaf = np.repeat(np.arange(len(leaves)), repeats)
        self._share = (shares / repeats)[self._leaf]
        self._codes = np.empty((len(self._offsets) - 1, len(self._leaf)), np.uint16)
        for j, line in enumerate(self._codes):
            # Leaf i's cumulative shares run from i to i + 1, so one search serves all leaves.
            upto = stats.table[:, leaves.layout.slots(j)].cumsum(axis=1)
            edges = upto / upto[:, -1:] + np.arange(len(leaves))[:, None]
            draws = self._leaf + rng.random(len(line), np.float32)
            line[:] = np.searchsorted(edges.ravel(), draws, "right") % upto.shape[1]

    def _best(self, scorer: Scorer) -> Ints:
        count = len(self._leaf)
        return scorer.best(self._offsets, self._codes, np.empty((0, count)), count)[0]

    def shares(self, scorer: Scorer) -> Floats:
        """The share of the rows that each component wins."""
        return np.bincount(self._best(scorer), self._share, len(scorer)).astype(np.float64)

    def groups(self, scorer: Scorer, owner: Ints) -> Ints:
        """The segment, or -1, that most of each leaf's rows get."""
        votes = sparse.csr_array((self._share, (self._leaf, owner[self._best(scorer)] + 1)))
        return np.asarray(votes.argmax(axis=1), np.int64) - 1
