"""Whatever happens to a summary, its totals equal DuckDB's and its leaves depend on rows alone."""

from collections import Counter

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import coded, in_batches, messy

import tallytree as tt
from benchmarks import planted

TEXTS, NUMBERS = ["t3", "t4", "t7", "t20", "t40", "flag", "rating"], ["far", "tail"]
ROLES = {"categorical": TEXTS, "numeric": NUMBERS}


def assert_totals(summary, table):
    summary.check()
    rows = duckdb.connect().from_arrow(table)
    assert summary.n_rows == len(table) == sum(summary.leaves()["weight"].to_pylist())
    for name in TEXTS:
        assert summary.value_counts(name) == dict(rows.aggregate(f"{name}, count(*)").fetchall())
    for name in NUMBERS:
        expected = rows.aggregate(f"count({name}), avg({name}), var_pop({name})").fetchall()[0]
        assert summary.moments(name) == pytest.approx(expected, rel=1e-9)


@given(
    st.integers(0, 1000),
    st.sampled_from(["balanced", "paper"]),
    st.sampled_from([2, 16, 100, 2048]),
    st.lists(st.sampled_from(["update", "merge", "reload"]), max_size=4),
)
def test_totals_after_any_history(tmp_path_factory, seed, rule, max_leaves, steps):
    table, path = messy(700 * (len(steps) + 1), seed), tmp_path_factory.mktemp("t") / "s.tally"
    options = {"rule": rule, "max_leaves": max_leaves, **ROLES}
    summary, done = tt.summarize(table.slice(0, 700), **options), 700
    for step in steps:
        if step == "reload":
            summary.save(path)
            summary = tt.load(path)
            continue
        more, done = table.slice(done, 700), done + 700
        if step == "update":
            summary.update(more)
        else:
            summary = tt.merge([summary, tt.summarize(more, **options)])
    assert summary.n_leaves <= max_leaves
    assert_totals(summary, table.slice(0, done))


@pytest.fixture(scope="module")
def large():
    table = messy(340_000)
    return table, tt.summarize(table, threads=1, **ROLES)


def test_totals_over_blocks_of_full_size(large):
    assert_totals(large[1], large[0])


def test_a_whole_block_in_one_cell_does_not_overflow():
    table = pa.table({"a": pa.repeat("x", 400_000), "b": ["y"] * 399_999 + ["z"]})
    assert tt.summarize(table).value_counts("b") == {"y": 399_999, "z": 1}


def test_counts_pass_32_bits_and_refuse_to_pass_53():
    table = pa.table({"a": ["x", "y", "x"], "n": [2**40, 3, 1]})
    assert tt.summarize(table, weight="n").value_counts("a") == {"x": 2**40 + 1, "y": 3}
    with pytest.raises(tt.TallytreeError, match="stop being exact"):
        tt.summarize(table.set_column(1, "n", [[2**53, 1, 1]]), weight="n")


def as_parquet(group_rows):
    def write(table, folder):
        pq.write_table(table, folder / "t.parquet", row_group_size=group_rows)
        return folder / "t.parquet"

    return write


def as_duckdb(table, folder):
    with duckdb.connect(folder / "t.duckdb") as connection:
        connection.from_arrow(table).create("t")
    return folder / "t.duckdb"


@pytest.mark.parametrize(
    ("form", "threads"),
    [
        (as_parquet(7001), 2),
        (as_parquet(10**6), 3),
        (as_duckdb, 2),
        (lambda table, _: in_batches(table, [1, 999, 70_000]), 5),
        (lambda table, _: table.to_pandas(), 2),
        (lambda table, _: polars.from_arrow(table), 1),
    ],
    ids=["small row groups", "one row group", "duckdb", "stream", "pandas", "polars"],
)
def test_the_same_rows_give_the_same_leaves(large, tmp_path, form, threads):
    table, expected = large
    leaves = tt.summarize(form(table, tmp_path), threads=threads, **ROLES).leaves(spread=True)
    assert leaves.cast(expected.leaves(spread=True).schema) == expected.leaves(spread=True)


def test_fractional_weights_give_the_same_leaves_on_any_threads(large):
    table = large[0].append_column("w", [np.random.default_rng(0).random(len(large[0]))])
    one, many = (tt.summarize(table, weight="w", threads=n, **ROLES) for n in (1, 4))
    assert one.leaves(spread=True) == many.leaves(spread=True)


def test_a_value_that_comes_late_and_often_is_counted_in_the_leaves():
    rng = np.random.default_rng(0)
    zips = np.concatenate([rng.integers(5000, size=300_000), np.full(9000, 77_777)])
    table = pa.table({"zip": zips.astype(str), "a": rng.integers(3, size=len(zips)).astype(str)})
    summary = tt.summarize(table)
    leaves = summary.leaves().to_pandas()
    assert summary.value_counts("zip") == Counter(table["zip"].to_pylist())
    assert leaves.weight[leaves.zip == "77777"].sum() >= 9000


def test_a_failed_update_changes_nothing():
    table = pa.table({"a": ["x", "y"] * 2000, "n": [1] * 3999 + [-1]})
    summary = tt.summarize(table.slice(0, 1000), weight="n")
    before = summary.leaves()
    with pytest.raises(tt.TallytreeError, match="not negative"):
        summary.update(in_batches(table, [500]))
    assert summary.n_rows == 1000 and summary.leaves() == before


@pytest.mark.parametrize("rule", ["balanced", "paper"])
@pytest.mark.parametrize("population", [planted.warehouse(), planted.blobs(), planted.mixed()])
def test_a_small_budget_gives_fewer_leaves(population, rule):
    table, memory = population.table(30_000), 2_000_000
    options = {"exclude": "truth", "rule": rule, "memory": memory, "max_leaves": 65_536}
    summary = tt.summarize(table, **options)
    summary.check()
    assert summary.info()["rebuilds"] > 0
    assert memory / 16 < summary.nbytes <= memory / 2


def test_a_budget_too_small_names_one_that_works():
    table = coded(np.random.default_rng(0).integers(50, size=(2000, 30)))
    with pytest.raises(tt.TallytreeError, match=r"Raise memory to \d+MB") as refusal:
        tt.summarize(table, memory="20kB")
    advice = str(refusal.value).split("memory to ")[1].split()[0]
    assert tt.summarize(table, memory=advice).n_rows == 2000


def test_the_leaves_of_long_values_do_not_depend_on_batches():
    codes = np.random.default_rng(0).integers(20, size=(4, 30_000))
    words = pa.array([f"{n:0200}" for n in range(20)])
    table = pa.table({f"c{j}": words.take(line) for j, line in enumerate(codes)})
    assert (
        tt.summarize(in_batches(table, [30]), memory="4MB").leaves()
        == tt.summarize(table, memory="4MB").leaves()
    )


@pytest.mark.parametrize(("size", "index"), [(3, 3), (3, -1), (70_000, 70_000), (70_000, -1)])
def test_an_index_outside_its_dictionary_is_refused(size, index):
    indices = pa.array([0, 1, index] * 100, pa.int32())
    column = pa.DictionaryArray.from_arrays(indices, np.arange(size).astype(str), safe=False)
    with pytest.raises(tt.TallytreeError, match="damaged"):
        tt.summarize(pa.table({"a": column}), categorical="a")
