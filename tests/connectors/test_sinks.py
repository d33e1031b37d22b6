import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from long_runs import execute
from source_reading import batches, refused, request_for

from tallytree.connectors import open_sink, open_source

BATCH = pa.record_batch({"id": ["a", None], "cluster": pa.array([0, 1], pa.int32())})
CODED = BATCH.set_column(0, "id", BATCH["id"].dictionary_encode())


def write(target, *written, **options):
    with open_sink(target, BATCH.schema, **options) as sink:
        for batch in written:
            sink.write(batch)


def stored(path, table):
    if table is None:
        return pq.read_table(path).to_pylist()
    with duckdb.connect(path, read_only=True) as connection:
        return connection.table(table).to_arrow_table().to_pylist()


@pytest.mark.parametrize("table", [None, "labels"])
def test_all_or_nothing(tmp_path, table):
    path = tmp_path / "out"

    def fail():
        with pytest.raises(KeyboardInterrupt), open_sink(path, BATCH.schema, table=table) as sink:
            sink.write(BATCH)
            raise KeyboardInterrupt

    fail()
    assert not list(tmp_path.iterdir())
    write(path, BATCH, CODED, table=table)
    fail()
    with refused("--overwrite"):
        write(path, table=table, overwrite=False)
    assert stored(path, table) == BATCH.to_pylist() * 2
    write(path, table=table)
    assert stored(path, table) == []
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("by_path", [True, False])
@pytest.mark.parametrize("options", [{"table": "sales"}, {"table": "v"}, {"query": "FROM v"}])
def test_writing_beside_the_source(tmp_path, by_path, options):
    path = tmp_path / "shop.duckdb"
    connection = duckdb.connect(path)
    connection.execute("CREATE TABLE sales AS FROM range(150000); CREATE VIEW v AS FROM sales")
    if by_path:
        connection.close()
    target = path if by_path else connection
    with open_source(target, writable=True, **options) as source:
        with refused("also the input"):
            write(target, table="main.SALES", source=source)
        with open_sink(target, source.schema, table="copy", source=source) as sink:
            for batch in batches(source, request_for(source)):
                sink.write(batch)
    connection.close()
    with duckdb.connect(path) as check:
        assert check.table("copy").to_arrow_table() == check.table("sales").to_arrow_table()


def test_writing_beside_a_temporary_table_or_a_relation():
    connection = duckdb.connect()
    connection.execute("CREATE TABLE t AS FROM range(9); CREATE TEMP TABLE tmp AS FROM t")
    relation = open_source(connection.table("t").filter("range >= 0"))
    for source in open_source(connection, table="tmp"), relation:
        with open_sink(connection, source.schema, table='"a.b"', source=source) as sink:
            for batch in batches(source, request_for(source, batch_rows=2)):
                sink.write(batch)
        assert connection.sql('SELECT sum(range) FROM "a.b"').fetchall() == [(36,)]
    with refused("also the input"):
        write(connection, table="t", source=relation)


def test_bad_targets(tmp_path):
    path, database = tmp_path / "in.parquet", tmp_path / "a.duckdb"
    write(path, BATCH)
    write(database, BATCH, table="t")
    with open_source(database) as read_only:
        for target, options, message in [
            (path, {"source": open_source(tmp_path / "*.parquet")}, "also an input"),
            (path, {"table": "t"}, "not a DuckDB file"),
            (database, {}, "name a table"),
            (database, {"table": "u", "source": read_only}, "read-only"),
            (duckdb.connect(), {}, "name of a table"),
            (duckdb.connect(), {"table": "nowhere.t"}, "nowhere"),
            (tmp_path / "no" / "a.parquet", {}, "folder does not exist"),
        ]:
            with refused(message):
                write(target, BATCH, **options)
    assert stored(path, None) == stored(database, "t") == BATCH.to_pylist()


@pytest.mark.parametrize(
    "attachment",
    [
        "CREATE TABLE labels (id TEXT UNIQUE, cluster SMALLINT)",
        "CREATE TABLE labels (id TEXT, cluster INT); CREATE INDEX i ON labels (cluster)",
        "CREATE TABLE labels (cluster INT, id TEXT); CREATE VIEW v AS SELECT cluster FROM labels",
    ],
)
def test_overwriting_keeps_what_is_attached_to_a_table(tmp_path, attachment):
    path = tmp_path / "a.duckdb"
    attached = "SELECT (SELECT count(*) FROM duckdb_indexes()), count(*) FROM duckdb_constraints()"
    execute(path, attachment)
    before = execute(path, attached)
    for _ in range(2):
        write(path, BATCH, table="labels")
    with refused("differs from the labels in 'other'"):
        open_sink(path, pa.schema({"other": pa.int32()}), table="labels").__enter__()
    assert stored(path, "labels") == BATCH.to_pylist() and execute(path, attached) == before


@pytest.mark.slow
def test_overwriting_millions_of_rows_under_an_index(tmp_path):
    path, batch = tmp_path / "a.duckdb", pa.record_batch({"id": np.arange(5_000_000) * 7919})
    execute(path, "CREATE TABLE labels AS SELECT range AS id FROM range(5000000)")
    execute(path, "CREATE UNIQUE INDEX i ON labels (id)")
    with open_sink(path, batch.schema, table="labels") as sink:
        sink.write(batch)
    assert execute(path, "SELECT count(*), max(id) FROM labels") == [(5_000_000, 4_999_999 * 7919)]
