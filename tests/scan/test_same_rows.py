"""Every pass of one command sees the same rows."""

import sqlite3
from contextlib import closing

import duckdb
import pyarrow.parquet as pq
import pytest
from long_runs import SMALL, assert_holds, customers, refused, write
from source_reading import read
from warehouses import SQLite, database

import tallytree as tt
from tallytree.connectors import open_source

TABLE = customers(3000)
POSTGRES = pytest.mark.slow
CHANCE = {"DuckDB": "random() < 0.5", "SQLite": "random() < 0", "PostgreSQL": "random() < 0.5"}


def assert_one_set_of_rows(source, folder, **options):
    model = tt.run(source, folder / "out", 2, starts=1, keep="id", **options, **SMALL)
    ids = pq.read_table(folder / "out" / "labels.parquet")["id"]
    assert 500 < len(ids) < 2500 and sum(model.sizes.values()) == len(ids)
    assert_holds(tt.load(folder / "out" / "summary.tally"), TABLE.take(ids))


@pytest.mark.parametrize(
    ("kind", "query"),
    [
        ("DuckDB", "FROM sales USING SAMPLE 50% (bernoulli)"),
        ("DuckDB", "FROM by_chance"),
        ("SQLite", "SELECT * FROM by_chance"),
        ("SQLite", "SELECT * FROM sales ORDER BY random() LIMIT 1000"),
        pytest.param(
            "PostgreSQL", "SELECT * FROM sales TABLESAMPLE BERNOULLI (50)", marks=POSTGRES
        ),
        pytest.param("PostgreSQL", "SELECT * FROM by_chance", marks=POSTGRES),
        pytest.param("PostgreSQL", "SELECT * FROM sales WHERE coin()", marks=POSTGRES),
    ],
)
def test_a_query_that_draws_by_chance_is_run_once(kind, query, request, tmp_path):
    shop = database(kind, request, tmp_path).create(TABLE)
    shop.execute(f"CREATE VIEW by_chance AS SELECT * FROM sales WHERE {CHANCE[kind]}")
    if kind == "SQLite" and "LIMIT" in query:
        shop.execute("PRAGMA journal_mode = WAL")
    if kind == "PostgreSQL":
        shop.execute("CREATE FUNCTION coin() RETURNS bool AS 'SELECT random() < 0.5' LANGUAGE sql")
    assert_one_set_of_rows(shop.source, tmp_path, query=query)


def test_a_sample_of_files_and_a_relation(tmp_path):
    path = write(tmp_path / "a.parquet", TABLE)
    assert_one_set_of_rows(path, tmp_path, query="FROM data TABLESAMPLE 1000 ROWS")
    with duckdb.connect() as connection:
        connection.execute("CREATE MACRO coin() AS random() < 0.5")
        relation = connection.read_parquet(str(path)).filter("coin()")
        assert_one_set_of_rows(relation, tmp_path, overwrite=True)


def test_a_query_whose_count_changes_between_passes_is_refused():
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE t AS FROM range(9)")
        with open_source(connection, query="SELECT DISTINCT * FROM t") as source:
            read(source)
            connection.execute("INSERT INTO t VALUES (9)")
            with refused("from 9 in one pass to 10"):
                read(source)


@pytest.mark.parametrize(
    ("kind", "where"),
    [
        ("SQLite", "id < unixepoch()"),
        ("SQLite", "day < date('now', '-1 day')"),
        ("SQLite", "day < strftime('%Y')"),
        ("DuckDB", "day < current_localtimestamp()"),
        *(
            pytest.param("PostgreSQL", f"day < {clock}", marks=POSTGRES)
            for clock in ("'today'", "DATE 'Yesterday'", "localtimestamp", "clock_timestamp()")
        ),
    ],
)
def test_a_condition_may_not_read_the_clock(kind, where, request, tmp_path):
    shop = database(kind, request, tmp_path)
    shop.execute("CREATE TABLE t (id INT, day DATE, note TEXT)")
    shop.execute("INSERT INTO t VALUES (1, '2020-01-01', 'today'), (2, '2020-01-01', 'now')")
    with refused("same rows each time"):
        tt.summarize(shop.source, where=where)
    assert read(shop.source, ["id"], where="note IN ('today', 'now')") == {"id": [1, 2]}


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_sqlite_is_read_in_one_state_and_keeps_no_writer_waiting(tmp_path, journal):
    shop = SQLite(tmp_path).create(TABLE)
    shop.execute(f"PRAGMA journal_mode = {journal}")

    def delete_a_row(*_):
        with closing(sqlite3.connect(shop.source, timeout=0)) as other, other:
            other.execute("DELETE FROM sales WHERE id = (SELECT min(id) FROM sales)")

    with open_source(shop.source, table="sales") as source:
        delete_a_row()
        assert_holds(tt.summarize(source, progress=delete_a_row, **SMALL), TABLE)
    assert tt.summarize(shop.source, table="sales", **SMALL).n_rows < 2999


def test_sqlite_that_stays_locked_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tallytree.connectors.databases.sqlite._BUSY_SECONDS", 0.05)
    shop = SQLite(tmp_path).create(TABLE)
    with closing(sqlite3.connect(shop.source)) as other, refused("locked"):
        other.execute("BEGIN EXCLUSIVE")
        tt.summarize(shop.source, table="sales")


def test_sqlite_takes_no_mistyped_name_for_a_text(tmp_path):
    shop = SQLite(tmp_path)
    shop.execute("""CREATE TABLE t (region, "a""b`"); INSERT INTO t VALUES ('"x"', 1)""")
    for options in (
        {"query": 'select "regoin", region from t'},
        {"query": 'select * from (select upper("regoin") AS r from t)'},
        {"query": """select region from t where "regoin" <> 'x'"""},
        {"where": """"regoin" <> 'x'"""},
    ):
        with refused("no column 'regoin'.*Did you mean 'region'"):
            tt.inspect(shop.source, **options)
    query = """select "a""b`" AS "n", max("region") from t where region = '"x"' -- "no" """
    assert read(shop.source, query=query) == {"n": [1], 'max("region")': ['"x"']}
