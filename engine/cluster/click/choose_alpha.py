"""Choosing alpha: try a ladder of round values, and keep the best that a person could read."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import rel_entr

from tallytree.arrays import Floats
from tallytree.cluster.click.counts import Counts
from tallytree.cluster.click.draws import Draws
from tallytree.cluster.click.effort import MOST_STEPS, Effort, Explosion
from tallytree.cluster.click.mining import Found, NothingDense, Search, mine
from tallytree.errors import TallytreeError

READABLE_CLUSTERS = 20
READABLE_RULES = 60
ENOUGH_ROWS = 0.5

_RUNGS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
_TRIAL_CLIQUES = 500
_TRIAL_STEPS = MOST_STEPS / 50


@dataclass(frozen=True)
class Trial:
    found: Found
    covered: float
    """The share of the rows in some box."""

    gain: float
    """Nats a row by which the boxes beat taking the columns as independent."""

    @property
    def merit(self) -> tuple[float, ...]:
        """In order: enough rows, few enough rules, more than one cluster, and the gain."""
        k, rules = self.found.k, len(self.found.boxes)
        excess = max(1.0, k / READABLE_CLUSTERS, rules / READABLE_RULES)
        return min(self.covered, ENOUGH_ROWS), -excess, k > 1, self.gain


def choose_alpha(counts: Counts, search: Search, draws: Draws, marginals: Floats) -> Trial:
    """`marginals` is each slot's share of the rows. Among equals the highest alpha wins."""
    ladder = (float(f"{rung}e{power}") for power in range(-2, 7) for rung in _RUNGS)
    lowest, highest = 1 if search.subspace else 0, counts.lifts.max()
    best = None
    for alpha in (alpha for alpha in ladder if lowest <= alpha <= highest):
        steps = _TRIAL_STEPS * (4 if search.expand else 1)
        try:
            found = mine(counts, replace(search, alpha=alpha), Effort(alpha, _TRIAL_CLIQUES, steps))
        except (Explosion, NothingDense):
            continue
        won = draws.shares(found.scorer())[:-1]
        by_chance = counts.space.by_column(found.boxes * marginals).prod(axis=1)
        gain = rel_entr(won, np.maximum(by_chance, np.finfo(float).tiny)).sum()
        trial = Trial(found, float(won.sum()), float(gain))
        best = trial if best is None or trial.merit >= best.merit else best
    if best is None:
        raise TallytreeError(
            f"CLICK finds no alpha that gives between 1 and {_TRIAL_CLIQUES} dense boxes quickly. "
            "Give alpha, use fewer columns, or use method='mixture'."
        )
    return best
