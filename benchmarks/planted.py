"""Made-up tables with known segments, for the tests and the benchmarks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallytree.cli.demo.population import GROUP_ROWS, Draw, Population, usual
from tallytree.runtime.arrays import Floats, Ints


def write(
    population: Population, path: str | Path, rows: int, seed: int = 0, in_order: bool = False
) -> None:
    """Text columns read back as plain strings, as those of a warehouse export do."""
    with pq.ParquetWriter(path, population.table(1).schema, store_schema=False) as writer:
        for batch in population.batches(rows, seed, in_order):
            writer.write_batch(batch, GROUP_ROWS)


def normal(means: Sequence[float] | Floats, unit: float = 1.0) -> Draw:
    return lambda rng, truth: pa.array(
        unit * (np.take(means, truth) + rng.standard_normal(len(truth)))
    )


def _patterned(habits: Ints, sizes: Ints, noise: float = 0.2) -> dict[str, Draw]:
    return {
        f"c{j}": usual([f"value_{v}" for v in range(size)], habits[:, j], noise)
        for j, size in enumerate(sizes)
    }


def warehouse(
    seed: int = 0, columns: int = 24, sizes: Sequence[int] = (2, 3, 5, 8, 12, 24, 50)
) -> Population:
    """Text columns, and 12 equal segments with a fifth of their cells drawn at random."""
    rng = np.random.default_rng(seed)
    chosen = rng.choice(sizes, columns)
    return Population(np.ones(12), _patterned(rng.integers(chosen, size=(12, columns)), chosen))


def nested(seed: int = 0, rare: float = 5e-5) -> Population:
    """24 text columns. Segments 0 to 11 are four families of three, each of which departs from
    its family in three columns; 12 to 15 are unrelated, and each is a share `rare` of the rows."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice((3, 5, 8, 12, 24, 50), 24)
    habits = rng.integers(sizes, size=(8, 24))[[*np.arange(12) // 3, 4, 5, 6, 7]]
    departs = rng.permuted(np.tile(np.arange(24) < 3, (12, 1)), axis=1)
    habits[:12] = (habits[:12] + departs * rng.integers(1, sizes, (12, 24))) % sizes
    shares = np.array([(1 - 4 * rare) / 12] * 12 + [rare] * 4)
    return Population(shares, _patterned(habits, sizes))


def flags(seed: int = 0) -> Population:
    """60 sparse flags. Each of three segments sets its own 20 in 30% of rows, the rest in 2%."""
    owners = np.random.default_rng(seed).permutation(60) % 3
    noises = (np.where(np.arange(3) == owner, 0.6, 0.04) for owner in owners)
    return Population(
        np.ones(3), {f"c{j}": usual(("no", "yes"), (0, 0, 0), n) for j, n in enumerate(noises)}
    )


def noise(seed: int = 0) -> Population:
    """Ten independent text columns."""
    return Population(np.ones(1), _patterned(np.zeros((1, 10), np.int64), np.full(10, 6), 1.0))


def blobs(seed: int = 0) -> Population:
    """20 round Gaussian segments in ten numeric columns."""
    means = 4 * np.random.default_rng(seed).standard_normal((10, 20))
    return Population(np.ones(20), {f"x{j}": normal(line) for j, line in enumerate(means)})


def mixed(seed: int = 0) -> Population:
    """Six segments: three apart in six text columns, times two apart in four numeric ones."""
    rng, segments = np.random.default_rng(seed), np.arange(6)
    habits = np.stack([rng.permutation(8)[segments // 2] for _ in range(6)], axis=1)
    numbers = {f"x{j}": normal([0, 3] * 3, 1000.0 ** (j - 1)) for j in range(4)}
    return Population(np.ones(6), _patterned(habits, np.full(6, 8)) | numbers)
