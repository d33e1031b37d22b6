"""The benchmark of the paper's experiments computes what it says."""

from importlib import import_module

import numpy as np
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def benchmark_module(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)
    return lambda name: import_module(f"benchmarks.{name}")


@pytest.mark.parametrize(("name", "mismatches"), [("mushroom", 62_644), ("votes", 1701)])
def test_the_plain_kmodes_reaches_the_known_cost(benchmark_module, shared, name, mismatches):
    table = pq.read_table(shared / "data" / f"{name}.parquet").drop_columns("class")
    rows = benchmark_module("paper_kmodes").OneHot(table)
    modes, labels = rows.kmodes(2)
    assert np.count_nonzero(rows.rows > modes[labels]) == mismatches


def test_verdicts_follow_the_figures(benchmark_module):
    runs = benchmark_module("paper_runs")
    figures = {
        runs.ENTIRE: (0.8, 5, 1, 2, 2),
        runs.PAPER: (0.7, 6, 0.9, 3, 3),
        runs.DEFAULT: (0.81, 5, 1, 1, 1),
    }
    every = [runs.Run(arm, k, k, *values) for arm, values in figures.items() for k in range(2, 26)]
    tables = dict.fromkeys("abc", every)
    for _, paper, default in benchmark_module("paper_claims").verdicts(tables, tables):
        assert paper.startswith("**fails**") and default.startswith("holds")
