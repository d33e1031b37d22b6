"""How well two labellings of the same rows agree."""

from typing import Any

import numpy as np

from tallytree.runtime.arrays import Floats, Ints, ratio, sums_by


def contingency(one: Ints, other: Ints, weight: Floats, k: int) -> Floats:
    """The rows that have each pair of labels from 0 to k - 1."""
    return sums_by(one * k + other, weight, k * k).reshape(k, k)


def overlaps(table: Floats) -> Floats:
    """For each line of a contingency table, the Jaccard index with its closest column."""
    unions = table.sum(axis=1)[:, None] + table.sum(axis=0) - table
    return np.asarray(ratio(table, unions).max(axis=1))


def agreement(table: Floats) -> dict[str, float]:
    """Scores of a contingency table of shape (segments, classes)."""
    total, sizes, classes = table.sum(), table.sum(axis=1), table.sum(axis=0)

    def pairs(counts: Any) -> float:
        return float(np.sum(counts * (counts - 1)) / 2)

    def entropy(counts: Floats) -> float:
        shares = counts[counts > 0] / total
        return float(-(shares * np.log(shares)).sum())

    chance = float(ratio(pairs(sizes) * pairs(classes), pairs(total)))
    room = (pairs(sizes) + pairs(classes)) / 2 - chance
    both = entropy(sizes) + entropy(classes)
    precision = float(ratio(table**2, sizes[:, None]).sum() / total)
    recall = float(ratio(table**2, classes).sum() / total)
    return {
        "purity": float(table.max(axis=1).sum() / total),
        "majority_share": float(classes.max() / total),
        "ari": (pairs(table) - chance) / room if room else 1.0,
        "nmi": 2 * (both - entropy(table)) / both if both else 1.0,
        "bcubed_precision": precision,
        "bcubed_recall": recall,
        "bcubed": 2 * precision * recall / (precision + recall),
    }
