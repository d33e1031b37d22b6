"""Rows drawn from known segments. A last column, `truth`, names each row's segment."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tallytree.runtime.arrays import Floats, Ints

Random = np.random.Generator
Draw = Callable[[Random, Ints], pa.Array]
"""Makes one column, given each row's segment."""

GROUP_ROWS = 500_000


@dataclass(frozen=True)
class Population:
    shares: Floats
    columns: Mapping[str, Draw]

    def batches(self, rows: int, seed: int = 0, in_order: bool = False) -> Iterator[pa.RecordBatch]:
        """Shuffled, or with `in_order` one segment after another."""
        rng = np.random.default_rng([seed, rows])
        edges = np.cumsum(self.shares / self.shares.sum())[:-1]
        for start in range(0, rows, GROUP_ROWS):
            numbers = np.arange(start, min(rows, start + GROUP_ROWS))
            places = (numbers + 0.5) / rows if in_order else rng.random(len(numbers))
            truth = np.searchsorted(edges, places)
            drawn = {name: draw(rng, truth) for name, draw in self.columns.items()}
            yield pa.record_batch({**drawn, "truth": truth.astype(np.int16)})

    def table(self, rows: int, seed: int = 0, in_order: bool = False) -> pa.Table:
        return pa.Table.from_batches(self.batches(rows, seed, in_order))


def usual(
    values: Sequence[str | None], habits: Sequence[int] | Ints, noise: float | Floats
) -> Draw:
    """Segment s holds values[habits[s]], except that a share `noise` of rows hold any value."""
    names, lookup = pa.array(values, pa.string()), np.array(habits, np.int32)

    def draw(rng: Random, truth: Ints) -> pa.Array:
        chance = rng.random(len(truth)) / (noise[truth] if isinstance(noise, np.ndarray) else noise)
        codes = np.where(chance < 1, (chance * len(values)).astype(np.int32), lookup[truth])
        return (
            names.take(codes) if names.null_count else pa.DictionaryArray.from_arrays(codes, names)
        )

    return draw
