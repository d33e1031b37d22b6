"""Batch K-Modes on unweighted rows from Cao's start: the clusterer of the paper's two arms."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tallytree.encoding.codes import offsets_of, positions


class OneHot:
    """Rows as 0s and 1s, so that matches against modes are one matrix product."""

    def __init__(self, table: pa.Table, values: Mapping[str, pa.Array] | None = None) -> None:
        self.values = values or {name: table[name].unique() for name in table.column_names}
        self.offsets = offsets_of([len(known) for known in self.values.values()])
        self.rows = np.zeros((len(table), self.offsets[-1]), np.float32)
        for first, (name, known) in zip(self.offsets, self.values.items(), strict=False):
            codes = positions(table[name].cast(known.type), known)
            self.rows[np.arange(len(table)), first + codes] = codes >= 0

    def labels(self, modes: np.ndarray) -> np.ndarray:
        return (self.rows @ modes.T).argmax(axis=1)

    def _seeds(self, k: int) -> np.ndarray:
        """The densest row, then each time the largest density times distance to the seeds."""
        density = self.rows @ self.rows.sum(axis=0)
        seeds, distance = [], np.full(len(self.rows), len(self.values), np.float64)
        for _ in range(k):
            seeds.append(self.rows[(density * distance).argmax()])
            distance = np.minimum(distance, len(self.values) - self.rows @ seeds[-1])
        return np.array(seeds)

    def kmodes(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The modes and the labels. A mode gives way only to a more frequent value, so it ends."""
        modes = self._seeds(k)
        while True:
            labels = self.labels(modes)
            counts = np.eye(k, dtype=np.float32)[labels].T @ self.rows + modes / 2
            moved = np.zeros_like(modes)
            for first, stop in zip(self.offsets, self.offsets[1:], strict=False):
                moved[np.arange(k), first + counts[:, first:stop].argmax(axis=1)] = 1
            if np.array_equal(moved, modes):
                return modes, labels
            modes = moved
