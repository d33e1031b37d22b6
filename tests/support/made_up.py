"""Small tables for tests, and ways to compare results."""

import numpy as np
import pyarrow as pa
from sklearn.metrics import adjusted_rand_score

import tallytree as tt


def coded(codes):
    """A table of text columns from a matrix of integers. The texts sort as the integers do."""
    names = pa.array([f"v{code:05}" for code in range(np.max(codes) + 1)])
    return pa.table({f"c{j}": names.take(line) for j, line in enumerate(np.transpose(codes))})


def messy(rows, seed=0):
    """Text, flags, codes and numbers in three segments, with nulls and values that come late."""
    rng = np.random.default_rng(seed)
    segment = rng.integers(3, size=rows)

    def text(size):
        codes = np.where(rng.random(rows) < 0.3, rng.integers(size, size=rows), segment)
        codes += size * (np.arange(rows) > 0.8 * rows) * (rng.random(rows) < 0.1)
        return pa.array(codes.astype(str), mask=rng.random(rows) < 0.05)

    return pa.table(
        {f"t{size}": text(size) for size in (3, 4, 7, 20, 40)}
        | {
            "flag": pa.array(rng.random(rows) < 0.2 + 0.3 * segment, mask=rng.random(rows) < 0.1),
            "rating": rng.integers(1, 6, rows),
            "far": pa.array(1e7 + 100 * rng.normal(3 * segment), mask=rng.random(rows) < 0.1),
            "tail": np.exp(rng.normal(segment, 1.5)),
        }
    )


def in_batches(table, sizes):
    """A stream, which can be read once, of batches whose sizes go round the given ones."""
    batches, start = [], 0
    while start < len(table):
        size = sizes[len(batches) % len(sizes)]
        batches += table.slice(start, size).combine_chunks().to_batches()
        start += size
    return pa.RecordBatchReader.from_batches(table.schema, batches)


def same_split(one, other):
    return adjusted_rand_score(one, other) == 1


def fitted(population, rows, k, method="mixture", seed=0, in_order=False, **options):
    """The true segments of a planted table, and those found."""
    table = population.table(rows, seed, in_order)
    model = tt.summarize(table, exclude="truth", **options).cluster(k, method)
    return table["truth"].to_numpy(), model.predict(table)


def close_and_rare(truth, labels):
    """For `planted.nested`: ARI on the close segments, and how many rare ones have a cluster."""
    cells = np.bincount((labels + 1) * 16 + truth, minlength=16 * (labels.max() + 2))
    cells = cells.reshape(-1, 16)
    found = (2 * cells > cells.sum(axis=0)) & (2 * cells > cells.sum(axis=1, keepdims=True))
    return adjusted_rand_score(truth[truth < 12], labels[truth < 12]), found[:, 12:].sum()
