"""Columns as real tables have them: of any type, with many values, on any scale."""

import datetime
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made_up import coded, in_batches
from sklearn.metrics import adjusted_rand_score

import tallytree as tt
from tallytree.encoding.planning import MOST_COLUMNS

ROWS = np.arange(600)
EIGHT_DIGITS = np.random.default_rng(0).integers(10**7, 10**8, 600)


@pytest.mark.parametrize(
    ("name", "values", "role", "reason"),
    [
        ("note", [f"{'words ' * 12}{n % 400}" for n in ROWS], "left out", "free text"),
        ("orderId", ROWS * 7919 % 100_003, "left out", "ID"),
        ("spend", ["unknown", *(f"{n}.50" for n in ROWS[1:])], "left out", "numbers as text"),
        ("digest", [bytes([255, n % 256, n // 256]) for n in ROWS], "left out", "ID"),
        ("row", ROWS, "left out", "ID"),
        ("store_id", ROWS % 40 * 17, "categorical", "code"),
        *(
            (name, EIGHT_DIGITS, "left out", "ID")
            for name in ("CUSTOMERID", "userid", "account", "x")
        ),
        ("l_orderkey", ROWS // 4 * 32, "categorical", "code"),
        ("pincode", 110_001 + ROWS % 90 * 7, "categorical", "code"),
        ("customer_id", ROWS // 4, "left out", "key of people"),
        ("contact", [f"user{n % 50}@example.org" for n in ROWS], "left out", "e-mail"),
        ("paid", ROWS + 1000, "numeric", "amount"),
        ("salary", EIGHT_DIGITS, "numeric", "amount"),
        ("price_per_person", ROWS * 3, "numeric", "amount"),
        ("lipid", ROWS % 200, "numeric", "quantity"),
        ("spend", 5 + ROWS % 11, "numeric", "amount"),
        ("spend", 100 * (5 + ROWS % 11), "numeric", "amount"),
        ("x", 100 * (5 + ROWS % 11), "categorical", "narrow range"),
        ("q1", np.where(ROWS % 20, 1 + ROWS % 5, -99), "categorical", "no answer"),
        ("stars", ROWS % 5, "categorical", "narrow range"),
        ("stars", np.where(ROWS == 7, np.nan, ROWS % 5), "categorical", "narrow range"),
        ("__index_level_0__", ROWS * 11, "left out", "row labels"),
        ("column0", ROWS * 11, "left out", "row labels"),
        ("order_date", 45_300 + ROWS % 90, "left out", "date"),
        ("DateKey", 20240101 + ROWS % 28, "left out", "date"),
        ("takings_a_day", 45_300 + ROWS % 90, "numeric", "quantity"),
        ("age", ROWS % 70, "numeric", "quantity"),
        ("price", [Decimal(int(n)) / 4 + Decimal("0.01") for n in ROWS], "numeric", "quantity"),
        ("wait", pa.array(ROWS % 90, pa.duration("s")), "numeric", "quantity"),
        ("paid", ROWS % 2 == 0, "categorical", "true or false"),
        ("day", [datetime.date(2024, 1, 1 + n % 28) for n in ROWS], "numeric", "date"),
        ("tag", [bytes([n % 3]) for n in ROWS], "categorical", "3 different"),
        ("size", pa.array(["s", "m"] * 300).dictionary_encode(), "categorical", "2 different"),
        ("items", [[1.5, 2.0]] * 600, "left out", "nested"),
        ("empty", pa.nulls(600), "left out", "constant"),
    ],
)
def test_roles(name, values, role, reason):
    table = pa.table({name: values, "other": ["a", "b", "c"] * 200})
    for plan in (tt.inspect(table), tt.summarize(table).plan):
        assert plan.columns[0].role == role and reason in plan.columns[0].reason


def test_a_column_that_varies_only_outside_the_sample_counts():
    table = pa.table({"a": ["x", "y"] * 100_000, "late": ["no"] * 199_999 + ["yes"]})
    summary = tt.summarize(in_batches(table, [10_000]))
    assert summary.value_counts("late") == {"no": 199_999, "yes": 1}
    assert summary.columns == ["a", "late"]


def test_50000_values_have_exact_totals_and_late_frequent_ones_their_own_counts():
    rng = np.random.default_rng(0)
    product = np.append(rng.permutation(200_000) % 50_000, 50_000 + rng.integers(3, size=30_000))
    table = coded(np.stack([product, product % 2], axis=1))
    summary = tt.summarize(table, categorical="c0")
    summary.check()
    assert summary.value_counts("c0") == Counter(table["c0"].to_pylist())
    assert 150_000 < summary.pooled["c0"] <= 200_000
    assert {"v50000", "v50001", "v50002"} <= set(summary.leaves()["c0"].to_pylist())
    assert (summary.cluster(2).predict(table) >= 0).all()


def test_an_all_unique_column_stays_within_the_budget():
    ids = pa.array(np.arange(150_000)).cast(pa.string())
    table = pa.table({"id": ids, "a": ["x", "y"] * 75_000})
    summary = tt.summarize(table, categorical="id", memory="4MB")
    summary.check()
    counts = summary.value_counts("id")
    assert sum(counts.values()) == 150_000 and counts[tt.OTHER] > 100_000


def test_1000_columns_work_and_too_many_are_refused():
    rng = np.random.default_rng(0)
    segment = rng.integers(3, size=1200)
    noisy = rng.random((1200, 1000)) < 0.5
    table = coded(np.where(noisy, rng.integers(3, size=noisy.shape), segment[:, None]))
    model = tt.summarize(table, max_leaves=128).cluster(3)
    assert adjusted_rand_score(segment, model.predict(table)) == 1
    with pytest.raises(tt.TallytreeError, match="the limit is 4,096"):
        tt.summarize(pa.table({f"c{j}": [1] for j in range(MOST_COLUMNS + 1)}))


def test_mad_is_the_mean_absolute_deviation():
    ages = pa.table({"age": [18.0, 22, 25, 42, 28, 43, 33, 35, 56, 28]})
    scale = tt.summarize(ages, scale="mad")._state.builder.scale
    assert (scale.centre[0], scale.spread[0]) == pytest.approx((33, 8.8))


@pytest.mark.parametrize("rows", [200_000, 262_144])
def test_the_scale_is_right_on_a_table_sorted_by_the_column(rows):
    x = np.sort(np.random.default_rng(0).normal(50, 10, rows))
    scale = tt.summarize(in_batches(pa.table({"x": x}), [5000]))._state.builder.scale
    assert (scale.centre[0], scale.spread[0]) == pytest.approx((50, 10), abs=0.6)


@pytest.mark.parametrize("method", ["mixture", "kmeans"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: np.where(np.arange(len(x)) % 5000 == 7, 1e12, x),
        lambda x: np.where(np.arange(len(x)) % 500 == 7, np.inf, x),
        lambda x: np.exp(x),
    ],
    ids=["outliers", "infinities", "heavy tail"],
)
def test_extreme_values_do_not_flatten_a_column(spoil, method):
    rng = np.random.default_rng(0)
    segment = (rng.random(20_000) < 0.35).astype(int)
    table = pa.table({"x": spoil(rng.normal(8 * segment))})
    labels = tt.summarize(table).cluster(2, method).predict(table)
    assert adjusted_rand_score(segment, labels) > 0.97


def test_a_row_with_a_missing_number_is_scored_on_the_rest():
    rng = np.random.default_rng(0)
    segment = rng.integers(2, size=4000)
    x, y = rng.normal(10 * segment, size=(2, 4000))
    x[:1000] = np.nan
    table = pa.table({"x": x, "y": pa.array(y, mask=np.arange(4000) >= 3000)})
    summary = tt.summarize(table, max_leaves=200)
    assert (summary.n_rows, summary.moments("x").n, summary.moments("y").n) == (4000, 3000, 3000)
    for method in ("mixture", "kmeans"):
        assert adjusted_rand_score(segment, summary.cluster(2, method).predict(table)) == 1


def test_our_columns_give_way_to_the_users():
    table = pa.table({"weight": ["a", "b"], "Cluster": ["c", "d"]})
    summary = tt.summarize(table)
    assert summary.leaves().column_names == ["weight", "Cluster", "weight_2"]
    assert summary.cluster(2).centers.column_names[0] == "cluster_2"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"exclude": "regoin"}, "Did you mean 'region'"),
        ({"numeric": "region"}, "cannot be read as numbers"),
        ({"numeric": "n", "categorical": "n"}, "two roles"),
        ({"exclude": ["region", "n"]}, "no usable column"),
        ({"memory": "lots"}, "a size such as"),
        ({"max_leaves": 10**6}, "max_leaves must be"),
        ({"rule": "fast"}, "rule must be one of"),
        ({"column_weights": {"n": -1}}, "weight of 'n'"),
        ({"exlude": "n"}, "no option 'exlude'"),
    ],
)
def test_a_bad_option_names_its_cure(options, words):
    with pytest.raises(tt.TallytreeError, match=words):
        tt.summarize(pa.table({"region": ["north", "south"], "n": [1.5, 2]}), **options)


def test_no_rows():
    with pytest.raises(tt.TallytreeError, match="has no rows"):
        tt.summarize(pa.table({"a": pa.array([], pa.string())}))


def test_dates_as_text_and_as_partitions_are_dates(tmp_path):
    for day in "2024-01-01", "2024-01-02":
        (folder := tmp_path / f"date={day}").mkdir()
        table = pa.table(
            {"a": ["x", "y"], "iso": ["2023-05-06", f"{day} 10:00"], "size": ["1/2", "3/4"]}
        )
        pq.write_table(table, folder / "rows.parquet")
    assert tt.summarize(tmp_path).columns == ["a", "size"]
