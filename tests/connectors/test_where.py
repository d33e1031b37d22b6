"""`where=` and `query=` on every kind of source, against DuckDB."""

import sqlite3
from contextlib import closing
from datetime import date, timedelta

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from long_runs import SMALL, assert_same, customers, interrupt, refused
from source_reading import read

import tallytree as tt
from tallytree.connectors.files.parquet import ParquetPiece
from tallytree.connectors.filters.ranges import are_disjoint

N = np.arange(600)
TABLE = pa.table(
    {
        "n": N,
        "Word": pa.array([f"w{n // 60}" for n in N], mask=N % 7 == 0),
        "x": pa.array(N / 10, mask=N % 11 == 0),
        "day": [date(2026, 1, 1) + timedelta(int(n) // 20) for n in N],
    }
)
KINDS = frozenset(
    {"n": "integer", "Word": "text", "x": "float", "day": "date", "at": "timestamp"}.items()
)
CONSTANTS = {
    "n": st.integers(-1, 601).map(str) | st.just("99.5"),
    "word": st.integers(0, 10).map("'w{}'".format),
    "x": st.integers(0, 600).map(lambda n: str(n / 10)),
    "day": st.integers(1, 31).map("DATE '2026-01-{:02}'".format),
}
FORMS = [f"{{0}} {sign} {{1}}" for sign in ("=", "<>", "<", "<=", ">", ">=")]
FORMS += ["{1} < {0}", "{0} BETWEEN {1} AND {2}", "{0} IN ({1}, {2})", "{0} NOT IN ({1}, {2})"]
FORMS += ["{0} NOT BETWEEN {1} AND {2}", "{0} IS NULL", "({0} < {1} OR {0} > {2})"]
TERMS = st.one_of(
    st.builds(str.format, st.sampled_from(FORMS), st.just(name), constant, constant)
    for name, constant in CONSTANTS.items()
)
CONDITIONS = st.lists(TERMS, min_size=1, max_size=2).map(" AND ".join)


def meeting(where):
    with duckdb.connect() as connection:
        return [n for (n,) in connection.from_arrow(TABLE).filter(where).project("n").fetchall()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = tmp_path_factory.mktemp("rows")
    for start in range(0, 600, 100):
        pq.write_table(TABLE[start : start + 100], place / f"{start}.parquet")
    return place


@settings(max_examples=120)
@given(CONDITIONS)
def test_skipping_by_bounds_loses_no_row(folder, where):
    assert read(folder, ["n"], where=where)["n"] == meeting(where)


@settings(max_examples=200)
@given(CONDITIONS, CONDITIONS)
def test_conditions_seen_to_be_disjoint_share_no_row(one, other):
    assert not (are_disjoint(one, other, KINDS) and meeting(f"{one} AND {other}"))


def test_every_kind_of_source(folder, tmp_path):
    where = "\"Word\" >= 'w3' AND x < 41.5"
    pyarrow.csv.write_csv(TABLE, tmp_path / "a.csv")
    with duckdb.connect(tmp_path / "a.duckdb") as connection:
        connection.from_arrow(TABLE).create("t")
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        TABLE.to_pandas().to_sql("t", connection, index=False)
    files = [tmp_path / name for name in ("a.csv", "a.duckdb", "a.db")]
    frames = [TABLE.to_pandas(), pl.from_arrow(TABLE), pl.from_arrow(TABLE).lazy()]
    for source in [*files, *frames, TABLE, TABLE.to_reader(), TABLE.to_reader]:
        assert read(source, ["n"], where=where)["n"] == meeting(where), source
    assert tt.summarize(TABLE.to_reader(50), where=where).n_rows == len(meeting(where))


def test_only_the_files_that_can_hold_rows_are_decoded(folder, monkeypatch):
    decoded, original = [], ParquetPiece.stored_batches
    monkeypatch.setattr(
        ParquetPiece,
        "stored_batches",
        lambda piece, request: decoded.append(piece.part.key) or original(piece, request),
    )
    assert tt.summarize(folder, where="n BETWEEN 210 AND 250").n_rows == 41
    assert {*decoded} == {str(folder / "200.parquet")}


def test_labels_keep_the_row_numbers_of_the_files(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\nx,1\n,\ny,2\nx,3\n,4\n")
    model = tt.summarize(tmp_path / "a.csv").cluster(2)
    model.assign(tmp_path / "a.csv", tmp_path / "b.parquet", where="a IS NULL OR b = 3")
    assert pq.read_table(tmp_path / "b.parquet")["row"].to_pylist() == [3, 4]


def test_the_condition_is_part_of_the_identity(folder):
    summary = tt.summarize(folder, where="n < 200")
    assert summary.update(folder, where="n<200").n_rows == 200
    assert summary.update(folder, where="n BETWEEN 200 AND 299").n_rows == 300
    for where in (None, "n >= 299", "x > 25"):
        with refused("counted twice"):
            summary.update(folder, where=where)
    options = {"columns": ["Word", "x"], "numeric": ["x"]}
    halves = [tt.summarize(folder, where=f"n % 2 = {n}", **options) for n in (0, 1)]
    assert tt.merge(halves).n_rows == 600
    with refused("count twice"):
        tt.merge([halves[0], tt.summarize(folder, where="n % 3 = 1", **options)])


def test_a_filtered_run_resumes(tmp_path):
    pq.write_table(customers(30_000), path := tmp_path / "a.parquet", row_group_size=4000)
    options = {"where": "id % 3 > 0", **SMALL}
    interrupt(tt.summarize, path, after=5000, checkpoint=tmp_path / "a.tally", **options)
    with refused("--resume"):
        tt.summarize(
            path, checkpoint=tmp_path / "a.tally", resume=True, where="id % 3 > 1", **SMALL
        )
    resumed = tt.summarize(path, checkpoint=tmp_path / "a.tally", resume=True, **options)
    assert_same(resumed, tt.summarize(path, **options))


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("wrod = 'a'", "Did you mean 'Word'"),
        ("n = 1; DROP TABLE t", "one condition"),
        ("n >", "one condition"),
        ("random() < 0.5", "same rows each time"),
        ("day > now()", "same rows each time"),
        ("day > localtimestamp", "same rows each time"),
        ("day > ago(INTERVAL 3 DAY)", "same rows each time"),
        ("age(day) < INTERVAL 3 DAY", "same rows each time"),
        ("uuidv4() < '8'", "same rows each time"),
        ("word > 3", "Cannot test"),
        ("n < 0", "no rows"),
    ],
)
def test_bad_conditions(folder, where, cause):
    with refused(cause):
        tt.summarize(folder, where=where)


def test_a_query_of_files(folder):
    query = "SELECT word, count(*) AS c, max(x) AS top FROM data GROUP BY ALL ORDER BY 1;"
    with duckdb.connect() as connection:
        expected = connection.register("data", TABLE).sql(query).to_arrow_table().to_pydict()
    assert read(folder, query=query) == expected
    assert read(folder, ["n"], query="FROM data", where="n < 3") == {"n": [0, 1, 2]}
    summary = tt.summarize(folder, query=query)
    assert summary.update(folder, query=query).n_rows == 11
    with refused("table `data`"):
        tt.inspect(folder, query="SELECT * FROM sales")


@pytest.mark.parametrize(
    ("one", "other", "disjoint"),
    [
        ("day <= '2024-02-01'", "day >= '2024-02-01 00:00:00'", False),
        ("at < '2024-01-10 18:00'", "at >= '2024-01-10T06:00'", False),
        ("day <= '2024-02-01'", "day >= '2024-1-15'", False),
        ("n < '100'", "n >= '20'", False),
        ("n = '01'", "n = '1'", False),
        ("day < '2024-02-01'", "DAY >= '2024-02-01'", True),
        ("day = '2024-02-01'", "day = '2024-02-02'", True),
        ("day < '2024-02-01 12:00'", "day >= TIMESTAMP '2024-02-01 12:00'", False),
        ("day <= '2024-02-01'", "day > '2024-02-01'", True),
        ("at <= DATE '2024-02-01'", "at >= '2024-02-01 00:00:00'", False),
        ("at < DATE '2024-02-01'", "at >= TIMESTAMP '2024-02-01 00:00:00'", True),
        ("at < '2024-02-01 00:00+00'", "at >= '2024-02-01 00:00+02'", False),
        ("at < '2024-02-01 00:00+02'", "at >= '2024-02-01 00:00+02'", True),
        ("at <= '2024-01-31 23:59:59.999'", "at >= '2024-02-01'", False),
        ("x <= 0.1", "x >= 0.10000000001", False),
        ("x <= 0.1", "x > 1e-1", False),
        ("x <= 0.1", "x > 0.1", True),
        ("n IN (1, 3)", "n BETWEEN 4 AND 9", True),
        ("n < 5", "x >= 5", False),
        ("year(day) < 2025", "YEAR(day) = 2025", True),
        ("CAST(n AS TEXT) < 100", "CAST(n AS TEXT) >= 100", False),
        ("word = 'a'", "word = 'b'", False),
        ("word < 20", "word >= 100", False),
        ("word = 2025", "word = 2026", True),
    ],
)
def test_only_ranges_of_numbers_and_dates_are_proof(one, other, disjoint):
    assert are_disjoint(one, other, KINDS) == disjoint


def test_a_query_and_its_whole_file_are_not_both_counted(folder):
    path, rest = folder / "0.parquet", {"query": "SELECT(*) FROM data WHERE n >= 10"}
    for first, second in (({}, rest), (rest, {})):
        with refused("count some twice"):
            tt.summarize(path, **first).update(path, **second)
    assert tt.summarize(folder / "100.parquet").update(path, **rest).n_rows == 190


def test_a_field_of_a_struct(tmp_path):
    addresses = [{"city": "AB"[n % 2], "zip": n} for n in range(10)]
    pq.write_table(pa.table({"n": range(10), "addr": addresses}), path := tmp_path / "a.parquet")
    assert read(path, ["n"], where="addr.city = 'A' AND n > 2") == {"n": [4, 6, 8]}


def test_words_of_the_clock_are_fine_in_texts_and_names():
    table = pa.table({"now": ["now()", "today", "now"], "random()": [1, 2, 3]})
    where = """now IN ('now()', 'now') AND "random()" > 1 -- today()"""
    assert read(table, ["random()"], where=where) == {"random()": [3]}
