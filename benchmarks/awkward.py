"""Tables that would pass the memory ceiling if batches, samples or counts went by rows alone."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.tables import WARM_UP_ROWS, Grown, kept, scaled

Random = np.random.Generator


def _words(rng: Random, count: int, letters: int) -> pa.Array:
    text = rng.integers(97, 123, count * letters, np.uint8)
    ends = np.arange(count + 1, dtype=np.int64) * letters
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(ends), pa.py_buffer(text))


def _segments(rng: Random, rows: int) -> dict[str, np.ndarray]:
    """Four columns that mostly agree."""
    truth = rng.integers(4, size=rows)
    noisy = np.where(rng.random((4, rows)) < 0.2, rng.integers(4, size=(4, rows)), truth)
    return {f"s{j}": line.astype(str) for j, line in enumerate(noisy)}


def _drawn(rng: Random, rows: int, values: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(
        rng.integers(len(values), size=rows, dtype=np.int32), values
    )


def free_text(rng: Random, rows: int) -> pa.Table:
    return pa.table(_segments(rng, rows) | {"note": _words(rng, rows, 10_000)})


def long_values(rng: Random, rows: int) -> pa.Table:
    return pa.table(_segments(rng, rows) | {"terms": _drawn(rng, rows, _words(rng, 20, 10_000))})


def floats(columns: int) -> Callable[[Random, int], pa.Table]:
    return lambda rng, rows: pa.table(
        {f"x{j}": rng.normal(3 * (np.arange(rows) % 4 == j % 4)) for j in range(columns)}
    )


def dictionaries(columns: int, values: int) -> Callable[[Random, int], pa.Table]:
    def make(rng: Random, rows: int) -> pa.Table:
        words = _words(rng, min(values, rows), 12)
        return pa.table(
            _segments(rng, rows) | {f"d{j}": _drawn(rng, rows, words) for j in range(columns)}
        )

    return make


KINDS: dict[str, tuple[Callable[[Random, int], pa.Table], int]] = {
    "10 kB of free text a row": (free_text, 100_000),
    "20 values of 10 kB, in DuckDB": (long_values, 100_000),
    "100 columns of floats": (floats(100), 150_000),
    "200 columns of floats": (floats(200), 150_000),
    "100 dictionaries of 50,000 values": (dictionaries(100, 50_000), 300_000),
    "20 dictionaries of 50,000 values": (dictionaries(20, 50_000), 1_000_000),
    "a dictionary of 1.5M values": (dictionaries(1, 1_500_000), 3_000_000),
    "a dictionary of 5M values": (dictionaries(1, 5_000_000), 5_000_000),
}


@dataclass(frozen=True)
class Awkward:
    kind: str

    @property
    def warm_up(self) -> Grown:
        return Grown("adult", WARM_UP_ROWS, 0)

    def make(self, folder: Path, scale: float) -> Path:
        make, rows = KINDS[self.kind][0], scaled(KINDS[self.kind][1], scale)
        stored = "DuckDB" in self.kind

        def write(path: Path) -> None:
            table = make(np.random.default_rng(0), rows)
            if not stored:
                pq.write_table(table, path)
                return
            import duckdb

            with duckdb.connect(path) as database:
                database.from_arrow(table).create("awkward")

        name = f"awkward-{[*KINDS].index(self.kind)}-{rows}.{'duckdb' if stored else 'parquet'}"
        return kept(folder / name, write)
