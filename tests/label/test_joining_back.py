"""Joined back on what they carry, labels give each row the label that it gets alone."""

from decimal import Decimal

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from long_runs import customers, refused, write
from made_up import in_batches

import tallytree as tt

KEYED = customers(2400).drop_columns("truth")
TABLE = KEYED.drop_columns("id")
GROUPED = "SELECT * FROM sales GROUP BY ALL"


@pytest.fixture(scope="module")
def model():
    return tt.summarize(KEYED, max_leaves=64).cluster(6, starts=1)


def labels_of(model, source, folder, **options):
    model.assign(source, folder / "labels.parquet", overwrite=True, **options)
    return pq.read_table(folder / "labels.parquet")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_files_without_a_key_give_the_file_and_the_row(model, tmp_path, suffix):
    (tmp_path / "t").mkdir()
    save = pyarrow.csv.write_csv if suffix == "csv" else lambda t, p: pq.write_table(t, p, 70)
    alone = {}
    for n in range(12):
        save(part := TABLE[200 * n : 200 * n + 200], path := tmp_path / "t" / f"part-{n}.{suffix}")
        alone |= {(str(path), row): label for row, label in enumerate(model.predict(part))}
    found = labels_of(model, tmp_path / "t", tmp_path).to_pylist()
    assert len(found) == 2400 and {(r["file"], r["row"]): r["cluster"] for r in found} == alone


@pytest.mark.parametrize("form", [pa.Table.to_pandas, polars.from_arrow, pyarrow.dataset.dataset])
def test_data_in_memory_gives_the_row(model, tmp_path, form):
    found = labels_of(model, form(TABLE), tmp_path)
    assert found.column_names == ["row", "cluster"] and len(found["row"].unique()) == 2400
    assert found["cluster"].to_pylist() == model.predict(TABLE.take(found["row"])).tolist()


@pytest.mark.parametrize("table", [TABLE, KEYED], ids=["no key", "a key"])
def test_databases_and_streams_give_a_key_or_the_rows_own_columns(model, tmp_path, table):
    database = write(tmp_path / "a.duckdb", table)
    alone = table.append_column("alone", pa.array(model.predict(table))).to_pandas()
    for source, options in (
        (database, {}),
        (database, {"query": GROUPED}),
        (in_batches(table, [99]), {}),
    ):
        found = labels_of(model, source, tmp_path, **options).to_pandas()
        joined = alone.merge(found)
        assert len(joined) == 2400 and (joined.alone == joined.cluster).all()
        assert ([*found] == ["id", "cluster"]) == (table is KEYED and source is database)


def test_a_column_that_only_nearly_names_each_row_is_no_key(model, tmp_path):
    comments = [f"remark {n}" for n in range(2399)] + ["remark 7"]
    path = write(tmp_path / "t.parquet", TABLE.append_column("comment", pa.array(comments)))
    assert labels_of(model, path, tmp_path).column_names == ["file", "row", "cluster"]


def test_predict_needs_an_order(model, tmp_path):
    database = write(tmp_path / "a.duckdb", KEYED)
    for query in GROUPED, "SELECT a.* FROM sales a JOIN sales b USING (id)":
        with refused("order.*not defined.*assign"):
            model.predict(database, query=query)
        ordered = model.predict(database, query=f"{query} ORDER BY id")
        assert (ordered == model.predict(KEYED)).all()
    with duckdb.connect(database) as connection, refused("not defined"):
        model.predict_proba(connection.sql(GROUPED))


def test_an_empty_row_keeps_its_line(tmp_path):
    lines = [",," if n % 100 == 50 else f"{'ab'[n % 2]},{'xy'[n % 2]},{n % 3}" for n in range(700)]
    (path := tmp_path / "a.csv").write_text("p,q,r\n" + "\n".join(lines))
    summary = tt.summarize(path)
    model = summary.cluster(2).refine(path)
    found, labels = labels_of(model, path, tmp_path), model.predict(path)
    assert summary.n_rows == sum(model.sizes.values()) == 693
    assert found["row"].to_pylist() == [*range(700)] and found["cluster"].to_pylist() == [*labels]
    assert np.flatnonzero(labels < 0).tolist() == [*range(50, 700, 100)]
    assert len({*labels[1::2]}) == 1


@pytest.mark.parametrize(
    "spelling",
    ["1.{}", "1700000000.123456{:03}", "2E{}", "+447700900{:03}", "109.456.{:03}", "{},2"],
)
def test_kept_and_categorical_columns_stay_as_written(tmp_path, spelling):
    written = [spelling.format(n) for n in range(1, 301)]
    pyarrow.csv.write_csv(
        pa.table({"v": written, "x": np.arange(300) / 7}), path := tmp_path / "a.csv"
    )
    assert tt.summarize(path, categorical="v").value_counts("v") == dict.fromkeys(written, 1)
    found = labels_of(tt.summarize(path).cluster(1), path, tmp_path, keep=["v", "x"])
    assert found["v"].to_pylist() == written and found["x"].to_pylist() == [
        n / 7 for n in range(300)
    ]


def test_ticked_options_beside_decimals_are_text(tmp_path):
    (path := tmp_path / "a.csv").write_text("ticked,score\n" + '"1,2",0.5\n3,1.25\n"2,4",2\n' * 40)
    assert tt.summarize(path).value_counts("ticked") == {"1,2": 40, "3": 40, "2,4": 40}


def test_half_floats_and_long_decimals(tmp_path):
    long = pa.array([Decimal(10**30 + n % 2) for n in range(100)], pa.decimal128(38, 0))
    table = pa.table({"d": long, "h": pa.array(np.arange(100, dtype=np.float16))})
    model = tt.summarize(table, columns="d", categorical="d").cluster(2)
    assert model.sizes == {0: 50, 1: 50}
    assert labels_of(model, table, tmp_path, keep=["h", "d"]).select(["d", "h"]) == table
    model.assign(table, tmp_path / "out.duckdb", output_table="labels", keep="h")
    with duckdb.connect(tmp_path / "out.duckdb") as connection:
        assert connection.sql("SELECT sum(h) FROM labels").fetchall() == [(4950,)]


@pytest.mark.parametrize("least", [1, 30, 500, 2400])
def test_no_exported_leaf_is_smaller_than_asked(least):
    summary = tt.summarize(TABLE, max_leaves=200)
    leaves = summary.leaves(min_rows=least).to_pandas()
    assert leaves.weight.min() >= least and leaves.weight.sum() == 2400
    assert leaves.x1 @ leaves.weight == pytest.approx(np.sum(TABLE["x1"]))
    assert len(leaves) >= min(summary.n_leaves, 2400 // least) / 4
    with refused("only 2,400"):
        summary.leaves(min_rows=2401)


@pytest.mark.parametrize("last", [2_999_999, 65_535, None])
def test_a_key_among_millions_of_rows(tmp_path, last):
    with duckdb.connect(path := tmp_path / "a.duckdb") as connection:
        columns = "if(n < 2999999, n, ?) AS customer_id, n % 2 = 0 AS even"
        connection.execute(f"CREATE TABLE t AS SELECT {columns} FROM range(3000000) t(n)", [last])
    tt.summarize(path).cluster(2).assign(path, tmp_path / "labels.parquet")
    carried = ["customer_id"] if last == 2_999_999 else ["customer_id", "even"]
    assert pq.read_schema(tmp_path / "labels.parquet").names == [*carried, "cluster"]
