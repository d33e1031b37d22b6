import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from long_runs import SMALL, customers, execute, interrupt, refused, write

import tallytree as tt

TABLE = customers(6000)


@pytest.fixture(scope="module")
def model():
    return tt.summarize(TABLE, **SMALL).cluster(6)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labels.parquet"


def test_labels_come_in_row_order_with_the_kept_columns(tmp_path, out, model):
    done = model.assign(write(tmp_path / "a.parquet", TABLE, 700), out, keep=["id", "c0", "x1"])
    expected = TABLE.select(["id", "c0", "x1"]).append_column("cluster", [model.predict(TABLE)])
    assert pq.read_table(out).equals(expected)
    assert (done.rows, done.unlabelled, done.unseen, done.column) == (6000, 0, {}, "cluster")


def test_a_column_called_cluster_is_left_as_it_is(out, model):
    table = TABLE.append_column("Cluster", TABLE["c0"])
    assert model.assign(table, out, keep="Cluster").column == "cluster_2"
    assert pq.read_table(out)["Cluster"].equals(TABLE["c0"])


@pytest.mark.parametrize("method", ["mixture", "kprototypes", "hierarchical"])
def test_names_confidence_outliers_and_unseen_values(out, method, caplog):
    model = tt.summarize(TABLE, **SMALL).cluster(6, method).rename({0: "Largest"})
    odd = [{"c0": "new", "c1": "new", "c2": "new"}, TABLE[:1].to_pylist()[0] | {"x1": 60.0}]
    table = pa.concat_tables([TABLE, pa.Table.from_pylist([*odd, odd[0]], TABLE.schema)])
    done = model.assign(table, out, names=True, confidence=True, outlier_score=True)
    found = pq.read_table(out).to_pydict()
    assert list(found) == [
        "row",
        "cluster",
        "cluster_name",
        "confidence",
        "outlier_score",
        "outlier_columns",
    ]
    names = model.names
    assert found["cluster_name"] == [names.get(label) for label in found["cluster"]]
    assert "Largest" in found["cluster_name"]
    assert (found["cluster"][-1], found["confidence"][-1], done.unlabelled) == (-1, 0, 2)
    assert 0 <= min(found["confidence"]) < max(found["confidence"]) <= 1
    assert found["outlier_score"][-2] > max(found["outlier_score"][:-3])
    assert done.unseen == {"c0": 2, "c1": 2, "c2": 2} and "'c1': 2" in caplog.text
    if method == "mixture":
        assert np.allclose(found["confidence"][:-3], model.predict_proba(TABLE).max(axis=1))


def test_labels_go_into_the_sources_own_database(tmp_path, model):
    database = write(tmp_path / "shop.duckdb", TABLE)
    options = {"table": "sales", "keep": ["id"], "output_table": "labels"}
    expected = list(enumerate(model.predict(TABLE).tolist()))
    model.assign(database, database, **options)
    assert execute(database, "FROM labels") == expected
    with refused("already exists"):
        model.assign(database, database, **options)
    with refused("also the input"):
        model.assign(database, database, overwrite=True, **options | {"output_table": "SALES"})
    with refused("would be a Parquet file"):
        model.assign(database, database, overwrite=True, table="sales")
    interrupt(model.assign, [database], database, after=1, overwrite=True, names=True, **options)
    assert execute(database, "FROM labels") == expected
    model.assign(database, database, overwrite=True, **options | {"keep": []})
    assert execute(database, "FROM labels") == [(label,) for _, label in expected]
    assert execute(database, "SELECT count(*) FROM sales") == [(len(TABLE),)]


def test_labels_go_to_a_connection_or_a_new_database(tmp_path, model):
    expected = [*enumerate(model.predict(TABLE).tolist())]
    with duckdb.connect() as connection:
        connection.from_arrow(TABLE).create("sales")
        model.assign(connection, connection, table="sales", output_table='my "labels"')
        assert connection.sql('FROM "my ""labels"""').fetchall() == expected
    model.assign(TABLE, tmp_path / "new.duckdb", output_table="labels")
    assert execute(tmp_path / "new.duckdb", "FROM labels") == expected


def test_nothing_is_replaced_unasked_or_left_half_written(tmp_path, out, model):
    source = write(tmp_path / "a.parquet", TABLE)
    interrupt(model.assign, source, out, after=1)
    interrupt(model.assign, source, tmp_path / "new.duckdb", output_table="labels", after=1)
    assert list(tmp_path.iterdir()) == [source]
    out.write_text("old")
    for target, options, message in [
        (out, {}, "already exists"),
        (source, {"overwrite": True}, "also an input"),
        (out, {"overwrite": True, "keep": ["di"]}, "no column 'di'"),
    ]:
        with refused(message):
            model.assign(source, target, **options)
    interrupt(model.assign, source, out, overwrite=True, after=1)
    assert out.read_text() == "old" and pq.read_table(source).equals(TABLE)


def test_a_stream_and_a_table_without_rows(out, model):
    model.assign(TABLE.to_reader(max_chunksize=999), out)
    assert pq.read_table(out)["cluster"].to_pylist() == model.predict(TABLE).tolist()
    assert model.assign(TABLE[:0], out, keep="id", overwrite=True).rows == 0
    assert pq.read_table(out).column_names == ["id", "cluster"]
