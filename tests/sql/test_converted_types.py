"""Columns that a source converts get the labels of `predict` in SQL too."""

import duckdb
import pyarrow as pa
import pytest
from long_runs import refused
from postgres import fetch, run

import tallytree as tt

COLUMNS = {
    "money": "(n % 3 * 1000.25)::money",
    "interval": "n % 3 * interval '1 month 2 days 0.5 seconds'",
    "time": "time '08:30' + n % 3 * interval '1 hour 0.25 seconds'",
}


@pytest.mark.parametrize("role", ["categorical", "columns"])
@pytest.mark.parametrize("kind", COLUMNS)
def test_in_postgres(postgres, postgres_address, tmp_path, kind, role):
    rows = f"SELECT n, {COLUMNS[kind]} AS v FROM generate_series(1, 90) AS n"
    run(postgres, "DROP TABLE IF EXISTS t", f"CREATE TABLE t AS {rows}")
    tt.summarize(postgres_address, exclude="n", **{role: "v"}).cluster(3).save(tmp_path / "m")
    model = tt.load(tmp_path / "m")
    labels = model.predict(postgres_address, query="SELECT * FROM t ORDER BY n").tolist()
    found = fetch(postgres, f"SELECT cluster FROM ({model.to_sql('t', 'postgres')}) q ORDER BY n")
    assert found["cluster"].to_pylist() == labels and {*labels} == {0, 1, 2}


@pytest.mark.parametrize("kind", [pa.time32("s"), pa.time64("us"), pa.time64("ns")], ids=str)
def test_times_of_day_in_duckdb(kind):
    table = pa.table({"v": pa.array([0, 3600, 7261] * 30, pa.time32("s")).cast(kind)})
    model = tt.summarize(table, categorical="v").cluster(3)
    with duckdb.connect() as connection:
        found = connection.register("t", table).sql(model.to_sql("t")).to_arrow_table()
    assert found["cluster"].to_pylist() == model.predict(table).tolist()
    with refused("times of day"):
        model.to_sql("t", "bigquery")
