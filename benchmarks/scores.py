"""The quality of a contender's labels, worked out from the table in the same way for all.

Labels that stop short are scored on the rows that they cover. Without labels, a score is NaN.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from math import nan
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.bench import Result
from benchmarks.contenders.readers import as_matrix
from tallytree.cluster.agreement import agreement

CLOSE = 12
"""In `nested`, the segments before this one are close siblings, and the rest are rare."""


def _score(function: Callable[[np.ndarray, Path], float]) -> Callable[[Result], float]:
    @wraps(function)
    def scored(result: Result) -> float:
        if result.labels is None:
            return nan
        # Rows in no cluster, labelled -1, count as one more cluster.
        return float(function(result.labels.astype(np.int64) + 1, result.path))

    return scored


@lru_cache(1)
def _columns(path: Path) -> np.ndarray:
    return np.ascontiguousarray(as_matrix(path).T)


def _crossed(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Rows by label and value."""
    width = int(values.max()) + 1
    cells = labels * width + values[: len(labels)]
    return np.bincount(cells, minlength=(labels.max() + 1) * width).reshape(-1, width)


def _against_truth(labels: np.ndarray, path: Path) -> np.ndarray:
    return _crossed(labels, pq.read_table(path, columns=["truth"])[0].to_numpy()).astype(float)


@_score
def ari(labels: np.ndarray, path: Path) -> float:
    return agreement(_against_truth(labels, path))["ari"]


@_score
def close_ari(labels: np.ndarray, path: Path) -> float:
    return agreement(_against_truth(labels, path)[:, :CLOSE])["ari"]


@_score
def purity(labels: np.ndarray, path: Path) -> float:
    return agreement(_against_truth(labels, path))["purity"]


@_score
def rare_found(labels: np.ndarray, path: Path) -> float:
    """Segments of which one cluster holds most rows, and which are most of that cluster."""
    table = _against_truth(labels, path)
    found = (2 * table > table.sum(axis=0)) & (2 * table > table.sum(axis=1, keepdims=True))
    return float(found[:, CLOSE:].sum())


@_score
def rings_found(labels: np.ndarray, path: Path) -> float:
    """Rings with which some group has an F1 of 0.8."""
    table = _against_truth(labels, path)
    f1 = 2 * table / np.maximum(table.sum(axis=0) + table.sum(axis=1, keepdims=True), 1)
    return float((f1[1:, 1:].max(axis=0, initial=0) >= 0.8).sum())


@_score
def groups(labels: np.ndarray, path: Path) -> float:
    """How many groups have rows."""
    return float(np.count_nonzero(np.bincount(labels)[1:]))


@_score
def mismatches(labels: np.ndarray, path: Path) -> float:
    """K-Modes cost: the mean number of columns in which a row differs from its cluster's mode."""
    columns = _columns(path)
    matches = sum(_crossed(labels, column).max(axis=1).sum() for column in columns)
    return float(len(columns) - matches / len(labels))


@_score
def squared_error(labels: np.ndarray, path: Path) -> float:
    """The total squared distance from rows to their clusters' means."""
    sizes = np.maximum(np.bincount(labels), 1)
    return sum(
        float(((column - (np.bincount(labels, column) / sizes)[labels]) ** 2).sum())
        for column in _columns(path)[:, : len(labels)]
    )
