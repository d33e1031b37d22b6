import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tallytree as tt
from benchmarks import planted
from tallytree.cluster.problem import Problem
from tallytree.label.outliers import _walk
from tallytree.leaves.pairs import pair_counts, pair_sums


@pytest.mark.parametrize("seed", range(3))
def test_the_closed_form_is_the_limit_of_the_walk(seed):
    rng = np.random.default_rng(seed)
    table = pa.table({name: rng.zipf(2, 400).clip(0, 4).astype(str) for name in "abc"})
    problem = Problem(tt.summarize(table, categorical=list("abc")).cluster(1)._segments.unpooled)
    values = problem.leaves.layout.values
    held = np.array(
        [
            np.array(table[name]) == value
            for name, own in zip("abc", values, strict=True)
            for value in own.to_pylist()
        ],
        float,
    )
    column, count = np.repeat(range(3), [*map(len, values)]), held.sum(axis=1)
    mode = np.array([count[column == j].max() for j in column])
    bias = ((mode - count) / mode + 1 - mode / 400) / 2
    pairs = held @ held.T * (column[:, None] != column)
    steps = pairs * bias / count
    limit = np.linalg.matrix_power(steps / steps.sum(axis=1, keepdims=True), 2000)[0]

    seen, stats = problem.total.counts[0] > 0, problem.leaves.stats
    ours = _walk(problem)[0][seen]
    assert ours / ours.sum() == pytest.approx(limit)
    assert pair_counts(stats)[seen][:, seen] * (pairs > 0) == pytest.approx(pairs)
    assert pair_sums(stats, problem.column, 1.0 * seen)[seen] == pytest.approx(pairs.sum(axis=1))


@pytest.mark.parametrize("method", ["mixture", "kprototypes", "hierarchical"])
def test_a_strange_row_comes_with_the_columns_that_make_it_so(method, tmp_path):
    table = planted.mixed(0).table(5000).drop_columns("truth")
    model, row = tt.summarize(table).cluster(6, method), table[:1].to_pylist()[0]
    text, number = table.column_names[0], table.column_names[-1]
    odd = [row | {number: row[number] + 1e9}, row | {text: "never seen"}, row]
    rows = pa.Table.from_pylist([*odd, *table.to_pylist()])
    model.assign(rows, tmp_path / "labels.parquet", outlier_score=True)
    found = pq.read_table(tmp_path / "labels.parquet").to_pydict()
    score, reasons = np.array(found["outlier_score"]), found["outlier_columns"]
    assert score[0] > np.quantile(score, 0.99) and reasons[0][0] == number
    assert score[1] > score[2] and text in reasons[1]
    assert abs(score[3:].mean()) < 0.2 and 0.5 < score[3:].std() < 1.5
