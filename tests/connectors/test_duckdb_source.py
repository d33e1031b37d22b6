import datetime
import shutil

import duckdb
import pyarrow as pa
import pytest
from source_reading import batches, fingerprint, read, refused, request_for

from tallytree.connectors import open_source
from tallytree.connectors.sampling import windows


@pytest.fixture
def con():
    with duckdb.connect() as connection:
        yield connection.execute("CREATE TABLE t AS SELECT range AS n FROM range(5)")


def run(path, sql):
    with duckdb.connect(path) as connection:
        connection.execute(sql)
    return path


def test_names(tmp_path):
    path = run(tmp_path / "shop é.bin", '''CREATE TABLE "a.b ""c""" AS SELECT 1 AS "x"".y z"''')
    assert read(path) == read(path, table='a.b "c"') == {'x".y z': [1]}
    run(path, 'CREATE SCHEMA s; CREATE VIEW s."v.w" AS SELECT 2 AS n; CREATE TABLE s.t (n INT)')
    for name in 's."v.w"', "V.W", '"shop é".S."v.w"':
        assert read(path, table=name) == {"n": [2]}
    with refused("several tables.*'s.t'"):
        open_source(path)
    (tmp_path / "file.csv").write_text("n\n1\n")
    with refused("no table"):
        open_source(path, table=str(tmp_path / "file.csv"))
    run(path, "DROP TABLE s.t")  # Fails if a refused source kept the file open.


def test_a_file_that_the_caller_has_open(tmp_path):
    with duckdb.connect(tmp_path / "a.duckdb") as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS n")
        assert read(tmp_path / "a.duckdb") == {"n": [1]}
        assert connection.sql("FROM t").fetchall() == [(1,)]


def test_the_users_connection_stays_usable_and_unchanged(con):
    settings = con.sql("FROM duckdb_settings()").fetchall()
    for options in {"table": "t"}, {"query": "FROM t WHERE 'éé;' > ''; -- all"}:
        with open_source(con, **options) as source:
            rows = 0
            for batch in batches(source, request_for(source, batch_rows=2)):
                rows += batch.num_rows
                con.sql("SELECT 1").fetchall()
            assert rows == 5
    assert con.sql("FROM duckdb_settings()").fetchall() == settings


@pytest.mark.parametrize(
    ("setup", "options"),
    [
        ("CREATE TEMP TABLE t AS SELECT 9 AS n", {"table": "t"}),
        ("CREATE TEMP TABLE t AS SELECT 9 AS n", {"query": "FROM t"}),
        ("CREATE TEMP MACRO nine() AS 9", {"query": "SELECT nine() AS n"}),
        ("SET VARIABLE v = 9", {"query": "SELECT getvariable('v') AS n"}),
        ("CREATE SCHEMA s; USE s; CREATE TABLE t AS SELECT 9 AS n", {"query": "FROM t"}),
        ("CREATE SCHEMA s; USE s; CREATE TABLE t AS SELECT 9 AS n", {"table": "t"}),
        ("BEGIN; DELETE FROM t; INSERT INTO t VALUES (9)", {"table": "t"}),
    ],
)
def test_the_users_session_is_seen(con, setup, options):
    con.execute(setup)
    assert read(con, **options) == {"n": [9]}


def test_registered_tables_and_abandoned_reads(con):
    con.register("frame", pa.table({"n": range(10_000)}))
    source = open_source(con, table="frame")
    next(batches(source, request_for(source, batch_rows=10)))
    assert read(source) == {"n": [*range(10_000)]}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DROP TABLE t", "single SELECT"),
        ("FROM t; FROM t", "single SELECT"),
        ("", "single SELECT"),
        ("SELEC 1", "Cannot parse"),
        ("FROM missing", "missing"),
        ("SELECT n, n FROM t", "more than one column"),
        ("SELECT IF(range < 200000, '1', 'x')::INT FROM range(200001)", "Could not convert"),
    ],
)
def test_bad_queries(con, query, message):
    with refused(message):
        read(con, query=query)


@pytest.mark.parametrize(
    ("query", "resumable"),
    [
        ("SELECT n + 1 FROM t WHERE n > 1", True),
        ("SELECT DISTINCT n FROM t", False),
        ("FROM t ORDER BY n % 2", False),
        ("FROM t a JOIN t b USING (n)", False),
        ("FROM t WHERE random() < 0.5", False),
        ("FROM t USING SAMPLE 50%", False),
    ],
)
def test_only_plain_scans_resume(con, query, resumable):
    assert open_source(con, query=query).parts[0].resumable is resumable
    con.execute("SET preserve_insertion_order = false")
    assert not open_source(con, query=query).parts[0].resumable
    assert not open_source(con, table="t").parts[0].resumable


def test_gaps_late_values_and_nulls_across_pieces(con):
    con.execute("""
        CREATE TABLE big AS SELECT
            range AS n,
            CASE WHEN n > 300000 AND n % 7 = 0 THEN NULL ELSE 'it''s ' || n // 90000 END AS drift,
            CASE WHEN n % 5 > 0 THEN IF(n = 550000, 'A', 'a') END COLLATE NOCASE AS rare,
            n::TEXT AS id, NULL::TEXT AS void, IF(n % 2, '', chr(0)) AS odd
        FROM range(600000);
        DELETE FROM big WHERE n % 1000 = 3 AND n < 400000
    """)
    expected = con.sql("FROM big").to_arrow_table()
    source = open_source(con, table="big")
    request = request_for(source)
    for start in 0, 123_456:
        found = list(batches(source, request, start))
        assert any(pa.types.is_dictionary(batch["drift"].type) for batch in found)
        table = pa.Table.from_batches(batch.cast(expected.schema) for batch in found)
        assert table.equals(expected[start:])
    positions = [position for run in windows(len(expected), 99) for position in run]
    assert source.sample(request, 99).equals(expected.take(positions))


def test_a_table_that_shrinks_under_the_read_is_refused(con):
    source = open_source(con, table="t")
    con.execute("DELETE FROM t WHERE n = 2")
    with refused("changed while"):
        read(source)


def test_awkward_types(con):
    con.execute(f"""CREATE TABLE odd AS SELECT
        '{2**128 - 1}'::UHUGEINT AS huge, unnest(['infinity', '2024-01-02']::DATE[]) AS day,
        'a'::ENUM('a', 'b') AS kind, 7 AS rowid""")
    assert read(con, table="odd") == {
        "huge": [str(2**128 - 1)] * 2,
        "day": [None, datetime.date(2024, 1, 2)],
        "kind": ["a", "a"],
        "rowid": [7, 7],
    }


def test_identity(tmp_path, con):
    path = run(tmp_path / "a.duckdb", "CREATE TABLE t AS SELECT range a, 0 b FROM range(9)")
    with open_source(path) as source:
        assert str(path) in source.parts[0].key
        assert list(source.paths) == [str(path)]
    assert open_source(con).parts[0].key is None
    before = fingerprint(path, ["a"])
    assert fingerprint(shutil.copy(path, tmp_path / "b.duckdb"), ["a"]) == before
    assert fingerprint(path, ["a"], query="FROM t") == before
    assert fingerprint(run(path, "UPDATE t SET b = 1"), ["a"]) == before
    assert fingerprint(run(path, "UPDATE t SET a = 8 - a"), ["a"]) != before
    unordered = [fingerprint(path, query=f"FROM t ORDER BY a {way}") for way in ("ASC", "DESC")]
    assert unordered[0] == unordered[1]
