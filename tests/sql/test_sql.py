"""SQL labels equal `predict` on every row, in DuckDB and in PostgreSQL."""

import datetime as dt
import itertools
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlglot
from hypothesis import given
from hypothesis import strategies as st
from postgres import fetch, store

import tallytree as tt
from benchmarks import planted
from tallytree.sql.dialects import DIALECTS

AWKWARD = [
    "'; DROP TABLE t; --",
    'say "hi"',
    "back\\slash\\",
    "\\'",
    "</script><img src=x onerror=alert(1)>",
    "\x1b[31mred\n\u202e",
    "東京 🙂",
    "$1 %s {x} :y ?",
    "",
    " ",
    "null",
    "Null",
]
TEXT, ESCAPED, NUMBER = 'it\'s "a" \\ 列; --', "line\nbreak \x1b[0m\\", "größe %"


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def run(self, query):
        if self.dialect == "duckdb":
            return self.connection.sql(query).to_arrow_table()
        return fetch(self.connection, query)

    def store(self, name, table):
        if self.dialect == "duckdb":
            self.connection.register(name, table)
        else:
            store(self.connection, name, table)

    def check(self, model, table):
        """Gives the labels, once they are known to be those of `predict`."""
        self.store("t", table.append_column("place", pa.array(np.arange(len(table)))))
        query = model.to_sql("t", self.dialect)
        assert query.replace("\n", "").isprintable()
        result = self.run(query).sort_by("place")
        assert result.column_names == [*table.column_names, "place", "cluster"]
        labels = model.predict(table)
        np.testing.assert_array_equal(result["cluster"].to_numpy(), labels)
        return labels


@pytest.fixture(params=["duckdb", "postgres"])
def database(request):
    if request.param == "duckdb":
        return Database("duckdb", duckdb.connect())
    return Database("postgres", request.getfixturevalue("postgres"))


def awkward_table(rows, seed, extremes=()):
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=rows)

    def pick(values):
        usual = (3 * truth + rng.integers(3, size=rows)) % len(values)
        chosen = np.where(rng.random(rows) < 0.3, rng.integers(len(values), size=rows), usual)
        return [values[i] for i in chosen]

    def spoilt(numbers):
        odd = rng.choice([np.nan, np.inf, -np.inf, *extremes], rows)
        numbers = np.where(rng.random(rows) < 0.15, odd, numbers)
        return pa.array(numbers, mask=rng.random(rows) < 0.1)

    unseen = ["new", "NULL"] if extremes else []
    return pa.table(
        {
            TEXT: pick([*AWKWARD, None, *unseen]),
            ESCAPED: pick([*unseen, *AWKWARD[::-1]]),
            "select": pick([True, False, None]),
            NUMBER: spoilt(rng.normal(2 * truth)),
            "skewed": spoilt(rng.lognormal(truth, 2)),
            "mostly zero": spoilt(rng.lognormal(3, 2, rows) * (rng.random(rows) < 0.1 * truth)),
        }
    )


@pytest.mark.parametrize(
    ("method", "columns", "options"),
    [
        ("mixture", None, {"k": 4}),
        ("mixture", None, {"k": 1}),
        ("mixture", None, {"k": 3, "ignore_nulls": True, "column_weights": {TEXT: 0, NUMBER: 2.5}}),
        ("kprototypes", None, {"k": 5}),
        ("hierarchical", None, {"k": 4, "groups": 20}),
        ("kmodes", [TEXT, ESCAPED, "select"], {"k": 6}),
        ("click", [TEXT, ESCAPED, "select"], {"alpha": 2}),
        ("kmeans", [NUMBER, "skewed", "mostly zero"], {"k": 4}),
    ],
)
def test_awkward_rows_get_the_labels_of_predict(database, method, columns, options):
    summary = tt.summarize(awkward_table(600, 0), columns=columns, max_leaves=80)
    model = summary.cluster(method=method, starts=1, **options)
    rows = awkward_table(1500, 1, extremes=[1e300, -1e139, 1e9, -50, 5e-324, 1e-170, -0.0])
    labels = database.check(model, rows)
    assert len({*labels} - {-1}) >= min(model.k, 3)
    if method == "click":
        assert -1 in labels
        assert -1 not in database.check(model.nearest(), rows.drop_null())


@pytest.mark.parametrize("method", ["kmodes", "mixture"])
def test_ties_and_wholly_unseen_rows(database, method):
    seen = pa.table({name: ["x", "y", "z"] * 10 for name in "abc"})
    weights = dict(zip("abc", [0.1, 0.2, 0.3], strict=True))
    rows = pa.Table.from_pylist(
        [dict(zip("abc", r, strict=True)) for r in itertools.product([*"xyz?", None], repeat=3)]
    )
    for given_weights in (None, weights):
        model = tt.summarize(seen).cluster(3, method, column_weights=given_weights)
        assert np.count_nonzero(database.check(model, rows) == -1) == 8


@pytest.mark.parametrize("scale", ["standard", "none"])
def test_points_on_and_beside_a_border(database, scale):
    model = tt.summarize(pa.table({"x": [0.1, 0.7] * 5}), scale=scale).cluster(2, "kmeans")
    near = 0.4 + np.arange(-20, 21) * np.spacing(0.4)
    assert {*database.check(model, pa.table({"x": [*near, None]}))} == {0, 1}


def test_pooled_values(database):
    rng = np.random.default_rng(0)
    side = rng.integers(2, size=6000)
    codes = np.where(side, rng.integers(4000, size=6000), rng.integers(3, size=6000))
    table = pa.table({"sku": [f"s{n}" for n in codes]})
    summary = tt.summarize(table, categorical=["sku"], max_leaves=64)
    assert summary.pooled
    rows = pa.concat_tables([table, pa.table({"sku": ["new", None]})])
    assert {*database.check(summary.cluster(2, starts=1), rows)} == {0, 1}


DAYS = [dt.date(1969, 12, 31), dt.date(2024, 2, 29), dt.date(2024, 3, 1)]
MOMENTS = [dt.datetime(2024, 1, 1, 12, 0, 0, n) for n in (0, 1, 999_999)]


@pytest.mark.parametrize(
    ("role", "values"),
    [
        ("categorical", pa.array([-(2**63), 2**63 - 1, 2**63 - 2])),
        ("categorical", pa.array([0.1, -0.0, np.inf, np.nan], pa.float32())),
        ("categorical", pa.array([Decimal("0.10"), Decimal("19.99"), Decimal("-3.00")])),
        ("categorical", pa.array([b"\x00'", b"\\x", b""])),
        ("categorical", pa.array(DAYS)),
        ("categorical", pa.array(MOMENTS)),
        ("categorical", pa.array(MOMENTS, pa.timestamp("us", "UTC"))),
        ("numeric", pa.array(DAYS)),
        ("numeric", pa.array(MOMENTS, pa.timestamp("us", "UTC"))),
        ("numeric", pa.array([True, False])),
        ("numeric", pa.array([1, 2, 30_000], pa.int16())),
        ("numeric", pa.array([Decimal("0.10"), Decimal("19.99"), Decimal("-3.00")])),
    ],
    ids=lambda value: str(getattr(value, "type", value)),
)
def test_every_kind_of_column(database, role, values):
    table = pa.table({"v": pa.concat_arrays([values, pa.nulls(1, values.type)])})
    summary = tt.summarize(table, **{role: ["v"]})
    k = len(values.filter([v == v for v in values.to_pylist()])) + (role == "categorical")
    model = summary.cluster(k, "kmodes" if role == "categorical" else "kmeans")
    assert {*database.check(model, table)} == {*range(k)}


def test_census(database, shared):
    table = pq.read_table(shared / "data" / "census_income_kdd.parquet")
    model = tt.summarize(table, max_leaves=128).cluster(5, starts=1)
    assert {*database.check(model, table)} == {*range(5)}


def test_a_wide_hierarchy(database):
    table = planted.warehouse(sizes=[3]).table(1000).drop_columns("truth")
    model = tt.summarize(table, max_leaves=200).cluster(5, "hierarchical", groups=80)
    database.check(model, table)


def test_a_scikit_learn_clusterer(database):
    cluster = pytest.importorskip("sklearn.cluster")
    table = planted.mixed().table(500).drop_columns("truth")
    database.check(tt.summarize(table, max_leaves=30).cluster(method=cluster.KMeans(3)), table)


def test_names_of_the_user_stay_theirs(database):
    table = pa.table({"Cluster": [*"aabb"], "tt_code0": [*"ccdd"], "tt1_row": [*"eeff"]})
    model = tt.summarize(table).cluster(2).rename({0: AWKWARD[0], 1: AWKWARD[5]})
    database.store(AWKWARD[0], table)
    result = database.run(model.to_sql(AWKWARD[0], database.dialect, names=True))
    assert result.column_names == [*table.column_names, "cluster_2", "cluster_2_name"]
    assert result["cluster_2_name"].to_pylist() == [model.names[n] for n in model.predict(table)]

    database.store("a.b", table)
    schema = "main" if database.dialect == "duckdb" else "public"
    query = model.to_sql(f'{schema}."a.b"', database.dialect, column='my "label"')
    assert database.run(query).column_names[-1] == 'my "label"'


def test_a_collation_that_ignores_case_does_not_change_labels():
    connection = duckdb.connect()
    connection.execute(
        "CREATE TABLE t (v VARCHAR COLLATE NOCASE); INSERT INTO t VALUES ('a'), ('A')"
    )
    model = tt.summarize(pa.table({"v": ["a", "a", "A"]})).cluster(2)
    assert connection.sql(model.to_sql("t")).fetchall() == [("a", 0), ("A", 1)]


def test_text_constants_survive_any_setting(postgres):
    @given(st.text(st.sampled_from("'\"\\\n\x1b\x7f\x85\u202eé🙂uxE0\0")))
    def round_trip(text):
        assert duckdb.sql(f"SELECT {DIALECTS['duckdb'].text(text)}").fetchall() == [(text,)]
        if (constant := DIALECTS["postgres"].text(text)) is None:
            assert "\0" in text
        else:
            assert fetch(postgres, f"SELECT {constant}")[0].to_pylist() == [text]

    with postgres.cursor() as cursor:
        for setting in ("off", "on"):
            cursor.execute(f"SET standard_conforming_strings = {setting}")
            round_trip()


@pytest.mark.parametrize("dialect", ["bigquery", "databricks", "snowflake"])
def test_other_dialects_parse_as_one_select(dialect):
    model = tt.summarize(awkward_table(300, 0), max_leaves=30).cluster(3, starts=1)
    (query,) = sqlglot.parse(model.to_sql("shop.sales", dialect), dialect)
    assert isinstance(query, sqlglot.exp.Select)
    texts = {literal.this for literal in query.find_all(sqlglot.exp.Literal)}
    assert {*AWKWARD[:5]} <= texts
    assert TEXT in {column.name for column in query.find_all(sqlglot.exp.Column)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "t", "dialect": "oracle"}, "dialect must be one of"),
        ({"table": ""}, "not a table's name"),
        ({"table": "a..b"}, "not a table's name"),
        ({"table": None}, "not a table's name"),
        ({"table": "t", "column": ""}, "column must be"),
        ({"table": "t", "name": True}, "no option 'name'"),
        ({"table": "t"}, "only in letter case"),
    ],
)
def test_refusals(options, message):
    model = tt.summarize(pa.table({"v": [*"aab"], "V": [*"ccd"]})).cluster(2)
    with pytest.raises(tt.TallytreeError, match=message):
        model.to_sql(**options)


def test_too_large_a_model_is_refused():
    table = pa.table({f"c{j}": [0.5, 1.5] for j in range(401)})
    with pytest.raises(tt.TallytreeError, match="write the labels with assign"):
        tt.summarize(table).cluster(1).to_sql("t")
