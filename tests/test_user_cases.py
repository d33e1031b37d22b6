"""Small inputs on which other clustering tools have failed their users."""

import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from made_up import coded, in_batches, messy, same_split
from sklearn.metrics import adjusted_rand_score

import tallytree as tt
from benchmarks import planted

TEXT_METHODS = ["mixture", "kmodes", "hierarchical"]
MIXED_METHODS = ["mixture", "kprototypes", "hierarchical"]


def planted_rows(population, rows):
    return population.table(rows).drop_columns("truth")


def test_uneven_batches_and_a_value_that_comes_last():
    codes = np.random.default_rng(0).integers(4, size=(10_000, 8))
    codes[-3:, 2] = 9
    table = coded(codes)
    whole = tt.summarize(table)
    cut = tt.summarize(in_batches(table, [1, 2000, 13, 4000, 986, 2990, 10]))
    assert cut.value_counts("c2") == whole.value_counts("c2")
    assert cut.value_counts("c2")["v00009"] == 3
    one, other = (summary.cluster(4, "kmodes").predict(table) for summary in (whole, cut))
    assert (one == other).all()


def test_one_null_and_texts_that_look_like_it():
    values = pd.Series([None, np.nan, pd.NA, "", "null", "NA"] * 5, dtype=object)
    frame = pd.DataFrame({"a": values, "b": ["x", "y"] * 15})
    summary = tt.summarize(frame)
    assert summary.value_counts("a") == {None: 15, "": 5, "null": 5, "NA": 5}
    assert (summary.cluster(2, "kmodes").predict(frame) >= 0).all()


@pytest.mark.parametrize("method", TEXT_METHODS)
def test_nulls_do_not_hide_the_segments(method):
    rng = np.random.default_rng(0)
    segment, lacking = rng.integers(2, size=(2, 4000))
    codes = np.where(
        rng.random((4000, 10)) < 0.4, rng.integers(4, size=(4000, 10)), segment[:, None]
    )
    table = coded(codes)
    for j in range(5):
        table = table.set_column(j, f"c{j}", pc.if_else(lacking == 1, None, table[j]))
    summary = tt.summarize(table)
    for model in (summary.cluster(2, method, ignore_nulls=True), summary.cluster()):
        assert adjusted_rand_score(segment, model.predict(table)) > 0.8


@pytest.mark.parametrize("method", TEXT_METHODS)
def test_no_cluster_is_empty(method):
    rng = np.random.default_rng(0)
    distinct = np.unique(rng.integers(3, size=(80, 6)), axis=0)[:50]
    table = coded(distinct[np.append(np.arange(50), rng.integers(50, size=950))])
    summary = tt.summarize(table)
    for k in range(2, 21):
        assert set(summary.cluster(k, method, starts=1).predict(table)) == set(range(k))
    with pytest.raises(tt.TallytreeError, match="only 3 distinct"):
        tt.summarize(coded(np.tile(distinct[:3], (9, 1)))).cluster(5, method)


@pytest.mark.parametrize("method", MIXED_METHODS)
@pytest.mark.parametrize("change", [lambda x: 100 * x, lambda x: x + 1e9], ids=["cents", "offset"])
def test_units_do_not_matter(method, change):
    table = planted_rows(planted.mixed(), 20_000)
    other = table.set_column(7, "x1", [change(table["x1"].to_numpy())])
    one, two = (tt.summarize(t).cluster(6, method).predict(t) for t in (table, other))
    assert (one == two).all()


@pytest.mark.parametrize("method", MIXED_METHODS)
def test_weights_equal_repeated_rows(method):
    distinct = messy(20).drop_columns("rating")
    picks = np.sort(np.append(np.arange(20), np.random.default_rng(0).integers(20, size=980)))
    counted = distinct.append_column("n", [np.bincount(picks)])
    plain = tt.summarize(distinct.take(picks)).cluster(3, method)
    weighted = tt.summarize(counted, weight="n").cluster(3, method)
    assert plain.sizes == weighted.sizes
    assert (plain.predict(distinct) == weighted.predict(distinct)).all()


@pytest.mark.parametrize("weight", [-1.0, None, np.inf])
def test_an_impossible_row_weight_is_refused(weight):
    with pytest.raises(tt.TallytreeError, match="weight column 'n'"):
        tt.summarize(pa.table({"a": ["x", "y"], "n": [1.0, weight]}), weight="n")


@pytest.mark.parametrize("method", TEXT_METHODS)
def test_a_column_of_weight_zero_is_as_if_left_out(method):
    table = coded(np.random.default_rng(0).integers(2, size=(500, 2)))
    for ignored, deciding in (("c0", "c1"), ("c1", "c0")):
        weights = {"column_weights": {ignored: 0}}
        models = (
            tt.summarize(table, **weights).cluster(2, method),
            tt.summarize(table).cluster(2, method, **weights),
            tt.summarize(table, exclude=ignored).cluster(2, method),
        )
        for model in models:
            assert same_split(model.predict(table.select([deciding])), table[deciding])


@pytest.fixture(scope="module")
def warehouse():
    table = planted_rows(planted.warehouse(columns=6), 3000)
    return table, tt.summarize(table).cluster(5, "kmodes")


def test_columns_are_matched_by_name(warehouse):
    table, model = warehouse
    assert (model.predict(table.select(table.column_names[::-1])) == model.predict(table)).all()
    with pytest.raises(tt.TallytreeError, match="no column 'c3'"):
        model.predict(table.drop_columns("c3"))


def test_a_label_does_not_depend_on_the_other_rows(warehouse, tmp_path):
    table, model = warehouse
    row = table.slice(7, 1).to_pylist()[0]
    beside = pa.Table.from_pylist([dict.fromkeys(row, "new"), row, row | {"c1": "new"}])
    label = model.predict(table)[7]
    assert model.predict(table.slice(7, 1)).tolist() == [label]
    assert model.predict(beside).tolist()[:2] == [-1, label]
    done = model.assign(beside, tmp_path / "labels.parquet")
    assert (done.unlabelled, done.unseen) == (1, dict.fromkeys(row, 1) | {"c1": 2})


def test_a_large_tree_goes_on_in_a_new_process(tmp_path):
    table = planted_rows(planted.warehouse(columns=16, sizes=[3, 5, 8]), 110_000)
    half = tt.summarize(table.slice(0, 50_001), max_leaves=26_000)
    assert half.n_leaves >= 19_500
    half.save(tmp_path / "s.tally")
    pq.write_table(table.slice(50_001), tmp_path / "rest.parquet")
    script = "import tallytree as tt; tt.load('s.tally').update('rest.parquet').save('s.tally')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert tt.load(tmp_path / "s.tally").leaves() == half.update(table.slice(50_001)).leaves()


def test_ids_constants_and_postcodes():
    rng, useful = np.random.default_rng(0), planted_rows(planted.warehouse(columns=5), 2000)
    table = pa.table(
        {
            "customer": rng.permutation(2000) + 10_000,
            "token": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(2000)],
            "postcode": rng.choice([10115, 20095, 50667, 80331], 2000),
            "country": ["DE"] * 2000,
            "seen": pa.array(rng.integers(10**9, size=2000), pa.timestamp("s")),
            **useful.to_pydict(),
        }
    )
    summary = tt.summarize(table)
    plan = {column.name: column for column in summary.plan.columns}
    assert summary.columns == ["postcode", "seen", *useful.column_names]
    assert plan["postcode"].role == "categorical"
    for name, word in {"customer": "ID", "token": "ID", "country": "constant"}.items():
        assert word in plan[name].reason

    forced = tt.summarize(
        table, categorical=["token", "country"], numeric=["customer", "postcode", "seen"]
    )
    assert forced.columns == table.column_names
    assert forced.moments("postcode").mean == pytest.approx(pc.mean(table["postcode"]).as_py())


@pytest.mark.parametrize("rows", [300, 50_000])
@pytest.mark.parametrize("method", TEXT_METHODS)
def test_independent_columns_are_one_segment(rows, method):
    assert tt.summarize(planted_rows(planted.noise(), rows)).cluster(method=method).k == 1
