"""A made-up table whose segments are boxes, for the tests and the benchmarks."""

import numpy as np
import pyarrow as pa

from tallytree.cli.demo.population import Draw, Population, Random
from tallytree.runtime.arrays import Ints

Conditions = dict[str, tuple[str, ...]]


def planted_boxes(
    seed: int = 0, boxes: int = 5, columns: int = 12, values: int = 20, noise: float = 0.1
) -> tuple[Population, list[Conditions]]:
    """Each box names one to three values in each of three to five columns, and shares no value
    with another. Its rows' other cells are uniform, as are all cells of the last segment."""
    rng = np.random.default_rng(seed)
    names = np.array([f"v{v:02}" for v in range(values)])
    widths = np.zeros((columns, boxes + 1), np.int64)
    for box in range(boxes):
        named = rng.choice(columns, rng.integers(3, 6), replace=False)
        widths[named, box] = rng.integers(1, min(3, values // boxes) + 1, len(named))
    firsts = np.where(widths > 0, np.cumsum(widths, axis=1) - widths, 0)

    def column(first: Ints, width: Ints) -> Draw:
        def draw(rng: Random, truth: Ints) -> pa.Array:
            codes = first[truth] + rng.random(len(truth)) * width[truth]
            return pa.DictionaryArray.from_arrays(codes.astype(np.int32), names)

        return draw

    draws = {
        f"c{j}": column(firsts[j], np.where(widths[j] > 0, widths[j], values))
        for j in range(columns)
    }
    conditions = [
        {
            f"c{j}": tuple(names[firsts[j, box] :][: widths[j, box]].tolist())
            for j in np.flatnonzero(widths[:, box])
        }
        for box in range(boxes)
    ]
    return Population(np.array([(1 - noise) / boxes] * boxes + [noise]), draws), conditions
