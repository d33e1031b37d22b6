import json

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tallytree as tt
from benchmarks import planted

pytestmark = pytest.mark.slow

RING = 60


def with_rings(rows, seed, rings=3):
    """Twelve ordinary segments, and rings whose rows share a random value in each column."""
    rng, table = np.random.default_rng(seed), planted.warehouse(seed).table(rows, seed)
    truth = np.full(rows, -1)
    truth[rng.choice(rows, rings * RING, replace=False)] = np.arange(rings * RING) // RING
    columns = {}
    for name in table.column_names[:14]:
        values = np.array(table[name].to_pylist())
        pattern = rng.choice(np.unique(values), rings)
        columns[name] = np.where((truth >= 0) & (rng.random(rows) < 0.95), pattern[truth], values)
    columns["amount"] = rng.normal(np.where(truth == 0, 160, 100), np.where(truth == 0, 2, 20))
    return pa.table(columns), truth


def best_f1s(truth, labels):
    return [
        max(
            2
            * np.sum((truth == ring) & (labels == group))
            / (np.sum(truth == ring) + np.sum(labels == group))
            for group in range(max(labels.max(), 0) + 1)
        )
        for ring in range(truth.max() + 1)
    ]


@pytest.fixture(scope="module")
def ringed():
    table, truth = with_rings(40_000, 0)
    summary = tt.summarize(table)
    return table, truth, summary, summary.rare_groups()


def test_each_ring_is_listed_once_and_nothing_else_is(ringed):
    table, truth, _, rare = ringed
    assert rare.k == 3
    assert min(best_f1s(truth, rare.predict(table))) >= 0.9


def test_rings_last_through_sorting_and_merging(ringed):
    table, truth, _, _ = ringed
    ordered = tt.summarize(table.sort_by(table.column_names[0]))
    shards = [tt.summarize(table[n * 10_000 : (n + 1) * 10_000]) for n in range(4)]
    for other in (ordered, tt.merge(shards)):
        assert min(best_f1s(truth, other.rare_groups().refine(table).predict(table))) >= 0.9


def test_refined_sizes_are_those_of_the_labels_and_the_most_unusual_is_first(ringed):
    table, _, _, rare = ringed
    refined = rare.refine(table)
    assert list(refined.sizes.values()) == np.bincount(refined.predict(table) + 1)[1:].tolist()
    rates = [group.expected / group.rows for group in refined.describe().segments]
    assert rates == sorted(rates) and rates[-1] < 0.01
    assert refined.measure(table[:20_000]).k == 3


def test_a_saved_model_and_its_sql_give_the_same_labels(ringed, tmp_path):
    table, _, _, rare = ringed
    rare.save(tmp_path / "rare.model")
    loaded, labels = tt.load(tmp_path / "rare.model"), rare.predict(table)
    assert np.array_equal(loaded.predict(table), labels)
    with duckdb.connect() as connection:
        connection.register("rows", table)
        found = connection.sql(loaded.to_sql("rows")).fetchnumpy()["rare_group"]
    assert np.array_equal(found, labels)


def test_limits_on_number_and_size(ringed):
    summary = ringed[2]
    assert summary.rare_groups(top=2).k == 2
    assert summary.rare_groups(min_rows=2 * RING).k == 0
    assert all(size <= 20 for size in summary.rare_groups(max_share=20 / 40_000).sizes.values())
    for wrong in ({"top": 0}, {"min_rows": 1}, {"max_share": 0.9}, {"max_share": "x"}):
        with pytest.raises(tt.TallytreeError, match=next(iter(wrong))):
            summary.rare_groups(**wrong)


def test_segments_and_groups_share_the_labels_and_the_report(ringed, tmp_path):
    table, _, summary, rare = ringed
    model = summary.cluster(12).refine(table, passes=1)
    model.assign(table, tmp_path / "labels.parquet", rare=rare)
    labels = pq.read_table(tmp_path / "labels.parquet")
    assert np.array_equal(labels["cluster"], model.predict(table))
    assert np.array_equal(labels["rare_group"], rare.predict(table))
    model.report(tmp_path / "report.html", rare=rare)
    page = (tmp_path / "report.html").read_text()
    assert page.index(rare.names[0]) < page.index("<h2>Profiles")

    other = tt.summarize(table[:5000].drop_columns("amount")).rare_groups()
    for wrong, message in ((other, "another summary"), (model, "rare_groups")):
        with pytest.raises(tt.TallytreeError, match=message):
            model.assign(table, tmp_path / "never.parquet", rare=wrong)


@pytest.mark.parametrize("kind", ["noise", "warehouse", "flags", "blobs"])
def test_a_table_without_rare_groups_gives_a_usable_model_of_none(kind, tmp_path):
    table = getattr(planted, kind)(3).table(20_000, 3).drop_columns("truth")
    rare = tt.summarize(table).rare_groups()
    assert (rare.k, rare.sizes, len(rare.centers)) == (0, {}, 0)
    rare.refine(table).save(tmp_path / "rare.model")
    loaded = tt.load(tmp_path / "rare.model")
    assert "No rare groups in 20,000 rows" in repr(loaded.describe())
    assert json.loads(json.dumps(loaded.describe().to_dict()))["segments"] == []
    loaded.report(tmp_path / "report.html")
    done = loaded.assign(table, tmp_path / "l.parquet", names=True, confidence=True)
    assert (done.unlabelled, done.column) == (20_000, "rare_group")
    with duckdb.connect() as connection:
        connection.register("rows", table[:10])
        query = loaded.to_sql("rows", names=True)
        assert connection.sql(query).fetchnumpy()["rare_group"].tolist() == [-1] * 10


def test_copies_are_found_where_the_tree_has_merged_them_away(tmp_path):
    rng, rows = np.random.default_rng(1), 300_000
    numbers = rng.normal(100, 20, (5, rows)).round(1)
    copies = rng.choice(rows, 50, replace=False)
    numbers[:, copies] = np.array([[104.2], [88.1], [117.5], [95.0], [109.9]])
    table = pa.table({f"x{j}": column for j, column in enumerate(numbers)})
    tt.summarize(table, max_leaves=64).save(tmp_path / "t.tally")
    labels = tt.load(tmp_path / "t.tally").rare_groups().refine(table).predict(table)
    assert (labels[copies] == 0).all() and np.sum(labels >= 0) <= 55


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(0, 3), st.integers(0, 2), st.integers(0, 99))
def test_any_small_table_gives_groups_within_the_limits(rows, text, numeric, seed):
    rng = np.random.default_rng(seed)
    columns = {f"c{j}": rng.zipf(2, rows).clip(0, 9).astype(str) for j in range(text)}
    table = pa.table(
        columns | {f"x{j}": rng.exponential(size=rows) for j in range(numeric + (not text))}
    )
    summary = tt.summarize(table, categorical=list(columns), numeric=table.column_names[text:])
    rare = summary.rare_groups(min_rows=2, max_share=0.2).refine(table)
    sizes = np.bincount(rare.predict(table) + 1, minlength=rare.k + 1)[1:]
    assert list(rare.sizes.values()) == sizes.tolist() and (sizes > 0).all()
