"""A key that goes from any source to any sink comes out as it went in, or is refused at once."""

import json
import re
import sqlite3
import uuid
from contextlib import closing
from datetime import date, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from long_runs import execute, refused
from postgres import fetch, run, values
from warehouses import PostgreSQL

import tallytree as tt

N = range(60)
NANOSECONDS = 1_700_000_000_123_456_000 + np.arange(60)
KEYS = {
    "long": pa.array([2**62 + n for n in N]),
    "unsigned": pa.array([2**64 - 1 - n for n in N], pa.uint64()),
    "digits": pa.array([Decimal(10**20 + n) for n in N], pa.decimal128(21, 0)),
    "decimal": pa.array([Decimal(f"12345678901.{n:09}") for n in N], pa.decimal128(20, 9)),
    "uuid": pa.array([str(uuid.UUID(int=0xABC << 100 | n)).replace("a", "A") for n in N]),
    "nanoseconds": pa.array(NANOSECONDS, pa.timestamp("ns")),
    "zeros": pa.array([f"{n:06}" for n in N]),
}
GROUPS = pa.table({"group": ["ab"[n % 2] for n in N]})
TABLE = pa.table({"group": GROUPS["group"], **KEYS})
TEXTS = pa.table({name: TABLE[name].cast(pa.string()) for name in TABLE.column_names})
IN_LAKES = TABLE.set_column(2, "unsigned", TEXTS[2]).set_column(6, "nanoseconds", TEXTS[6])
MEANINGS = {"uuid": str, "zeros": str, "nanoseconds": pd.Timestamp}
"""How a key's text is compared; by default as a decimal."""

SINKS = ["Parquet", "DuckDB", pytest.param("PostgreSQL", marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def model():
    return tt.summarize(GROUPS).cluster(2)


def saved(write, name, table=TABLE):
    return lambda folder, _: write(table, str(folder / name)) or folder / name


def write_ipc(table, path):
    with pa.ipc.new_file(path, table.schema) as file:
        file.write(table)


def in_duckdb(folder, _):
    with duckdb.connect(folder / "in.duckdb") as connection:
        connection.from_arrow(TABLE).create("t")
    return folder / "in.duckdb"


def in_sqlite(folder, _):
    rows = TEXTS.set_column(1, "long", TABLE["long"]).to_pandas()
    with closing(sqlite3.connect(folder / "in.db")) as connection:
        rows.to_sql("t", connection, index=False)
    return folder / "in.db"


def in_postgres(_, request):
    shop = PostgreSQL(request.getfixturevalue("postgres_address"))
    shop.insert(TEXTS)
    types = {"long": "bigint", "unsigned": "numeric(20)", "digits": "numeric", "decimal": "numeric"}
    shop.execute(
        *(f'ALTER TABLE sales ALTER "{n}" TYPE {t} USING "{n}"::{t}' for n, t in types.items())
    )
    return shop.source


def in_delta(folder, _):
    from deltalake import write_deltalake

    write_deltalake(folder / "delta", IN_LAKES)
    return folder / "delta"


def in_iceberg(folder, _):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("lake", uri="sqlite:///:memory:", warehouse=f"file://{folder}")
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.sales", IN_LAKES.schema)
    table.append(IN_LAKES)
    return table


def in_json(folder, _):
    """With the whole numbers bare, and the other keys in quotes."""
    lines = (json.dumps(row) for row in TEXTS.to_pylist())
    (folder / "in.jsonl").write_text(re.sub(r'"([1-9]\d+)"', r"\1", "\n".join(lines)))
    return folder / "in.jsonl"


SOURCES = {
    "Arrow": lambda *_: TABLE,
    "stream": lambda *_: TABLE.to_reader(),
    "pandas": lambda *_: TABLE.to_pandas(),
    "polars": lambda *_: polars.from_arrow(TABLE),
    "Parquet": saved(pq.write_table, "in.parquet"),
    "IPC": saved(write_ipc, "in.arrow"),
    "ORC": saved(pyarrow.orc.write_table, "in.orc", TABLE.set_column(2, "unsigned", TEXTS[2])),
    "CSV": saved(pyarrow.csv.write_csv, "in.csv"),
    "Excel": saved(lambda t, path: t.to_pandas().to_excel(path, index=False), "in.xlsx", TEXTS),
    "JSON": in_json,
    "Delta": in_delta,
    "Iceberg": in_iceberg,
    "DuckDB": in_duckdb,
    "SQLite": in_sqlite,
    "PostgreSQL": in_postgres,
}


def labelled(model, source, sink, request, folder, keep, **options):
    """The labels as the sink's own reader gives them, with the kept columns as text."""
    options |= {"keep": keep, "overwrite": True}
    if sink == "Parquet":
        model.assign(source, folder / "out.parquet", **options)
        found = pq.read_table(folder / "out.parquet")
        return [
            *zip(*(found[n].cast(pa.string()).to_pylist() for n in [*keep, "cluster"]), strict=True)
        ]
    query = "SELECT " + ", ".join(f'"{name}"::text AS "{name}"' for name in [*keep, "cluster"])
    if sink == "DuckDB":
        model.assign(source, folder / "out.duckdb", output_table="labels", **options)
        return execute(folder / "out.duckdb", f"{query} FROM labels")
    address = request.getfixturevalue("postgres_address")
    model.assign(source, address, output_table="labels", **options)
    return values(request.getfixturevalue("postgres"), f"{query} FROM labels")


def not_scanned(*_):
    raise AssertionError("The scan began.")


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[pytest.mark.slow] * (kind == "PostgreSQL")) for kind in SOURCES],
)
def test_labels_join_back_on_each_key(model, kind, sink, request, tmp_path):
    source, keep = SOURCES[kind](tmp_path, request), [*KEYS]
    as_text = kind in ("CSV", "Excel", "JSON", "Delta", "Iceberg", "SQLite", "PostgreSQL")
    if sink == "PostgreSQL" and not as_text:
        with refused("cannot hold column 'nanoseconds' exactly"):
            labelled(model, source, sink, request, tmp_path, keep, progress=not_scanned)
        source = TABLE.to_reader() if kind == "stream" else source
        keep.remove("nanoseconds")
    found = labelled(model, source, sink, request, tmp_path, keep)
    labels = model.predict(GROUPS).tolist()
    for j, name in enumerate(keep):
        meaning = MEANINGS.get(name, Decimal)
        wanted = dict(zip(map(meaning, TEXTS[name].to_pylist()), labels, strict=True))
        assert len(found) == len(wanted) == 60
        assert {meaning(row[j]): int(row[-1]) for row in found} == wanted, name


@pytest.mark.parametrize("sink", SINKS[1:])
@pytest.mark.parametrize(
    "kind",
    [pa.duration("ns"), pa.time64("ns"), pa.timestamp("ns", "UTC"), pa.list_(pa.duration("ns"))],
    ids=str,
)
def test_nanoseconds_are_kept_or_refused_before_the_scan(model, kind, sink, request, tmp_path):
    ticks = 1000 * np.arange(100_000)
    groups = pa.array(["a"] * len(ticks))

    def distinct(ticks, **options):
        listed = pa.ListArray.from_arrays(np.arange(len(ticks) + 1), ticks)
        column = (listed if pa.types.is_list(kind) else pa.array(ticks)).cast(kind)
        table = pa.table({"group": groups, "key": column})
        return len({*labelled(model, table, sink, request, tmp_path, ["key"], **options)})

    assert distinct(ticks) == 100_000
    ticks[-1], scanned = ticks[-2] + 1, []
    try:
        assert distinct(ticks, progress=lambda done, _: scanned.append(done)) == 100_000
    except tt.TallytreeError as error:
        assert "exactly" in str(error) and not scanned


@pytest.mark.slow
def test_arrow_types_in_postgres(model, postgres, postgres_address):
    day = date(2026, 1, 31)
    cases = [
        (pa.array([255], pa.uint8()), "smallint", "255"),
        (pa.array([2**32 - 1], pa.uint32()), "bigint", "4294967295"),
        (pa.array([[2**64 - 1]], pa.list_(pa.uint64())), "numeric[]", "{18446744073709551615}"),
        (pa.array([Decimal("-0.000000010")]), "numeric", "-0.000000010"),
        (pa.array([[day, None]]), "date[]", "{2026-01-31,NULL}"),
        (pa.array([day], pa.date64()), "date", "2026-01-31"),
        (pa.array([3661], pa.time32("s")), "time without time zone", "01:01:01"),
        (pa.array([timedelta(seconds=-1.5)]), "interval", "-00:00:01.5"),
        (pa.array([bytes(range(16))], pa.uuid()), "uuid", str(uuid.UUID(bytes=bytes(range(16))))),
        (pa.nulls(1), "text", None),
    ]
    columns = {f"k{j}": array for j, (array, *_) in enumerate(cases)}
    into = {"output_table": "typed", "overwrite": True}
    model.assign(pa.table({"group": ["a"], **columns}), postgres_address, keep=[*columns], **into)
    for name, (_, *expected) in zip(columns, cases, strict=True):
        query = f"SELECT pg_typeof({name})::text AS kind, {name}::text FROM typed"
        assert values(postgres, query) == [(*expected,)]
    for name, column in ("pair", [{"x": 1}]), ("grid", [[[1]]]), ("n" * 64, [1]):
        with refused("PostgreSQL cannot hold"):
            table = pa.table({"group": ["a"], name: column})
            model.assign(table, postgres_address, keep=name, progress=not_scanned, **into)


@pytest.mark.slow
@pytest.mark.parametrize("chosen", [True, False])
def test_the_types_of_postgres_come_back(model, postgres, postgres_address, chosen):
    columns = """
        'a' AS "group", ARRAY[DATE '2026-01-31'] AS days, 'infinity'::date AS ends,
        '[2026-01-01,2026-02-01)'::daterange AS span, '[0:1]={1,2}'::int[] AS list,
        1.10::numeric AS price, 1.5::money AS cash, interval '1 month' AS age, now() AS seen,
        '12:00+02'::timetz AS at, ARRAY[now()::timestamp] AS times, 0.1::real AS share
    """
    run(postgres, "DROP TABLE IF EXISTS own", f"CREATE TABLE own AS SELECT {columns}")
    names = fetch(
        postgres,
        "SELECT attname::text FROM pg_attribute WHERE attrelid = 'own'::regclass AND attnum > 0",
    )[0].to_pylist()
    into = {"table": "own", "output_table": "labels", "overwrite": True}
    model.assign(postgres_address, postgres_address, keep=names if chosen else None, **into)
    row = ", ".join(f'"{name}", pg_typeof("{name}")' for name in names)
    found = [values(postgres, f"SELECT ROW({row})::text FROM {t}") for t in ("own", "labels")]
    assert found[0] == found[1]


@pytest.mark.slow
def test_a_column_that_would_round_keeps_its_old_rows(model, postgres, postgres_address):
    run(postgres, 'CREATE TABLE narrow ("decimal" numeric(20, 2) PRIMARY KEY, cluster int)')
    run(postgres, "INSERT INTO narrow VALUES (1, 1)")
    with refused("would change some values"):
        into = {"output_table": "narrow", "overwrite": True, "keep": "decimal"}
        model.assign(TABLE[1:2], postgres_address, **into)
    assert values(postgres, "SELECT cluster FROM narrow") == [(1,)]


def test_the_types_of_duckdb_come_back(model):
    columns = f"""
        'a' AS "group", uuid() AS id, '{2**127 - 1}'::HUGEINT AS huge,
        '{2**128 - 1}'::UHUGEINT AS unsigned,
        'infinity'::DATE AS ends, '12:00:00+02'::TIMETZ AS seen, INTERVAL 1 MONTH AS age
    """
    with duckdb.connect() as connection:
        names = connection.execute(f"CREATE TABLE t AS SELECT {columns}").table("t").columns
        model.assign(connection, connection, table="t", output_table="labels", keep=names)
        labels = connection.sql("SELECT * EXCLUDE (cluster) FROM labels")
        assert labels.types == connection.table("t").types
        texts = "COLUMNS(*)::TEXT"
        assert labels.project(texts).fetchall() == connection.table("t").project(texts).fetchall()


def test_sqlite_columns_of_mixed_types_keep_their_digits(model, tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.execute('CREATE TABLE t ("group", n, v)')
        rows = [("a", 2**62 + 1, "x"), ("b", 0.5, 0.1 + 0.2)]
        connection.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
    model.assign(tmp_path / "a.db", tmp_path / "out.parquet", keep=["n", "v"])
    found = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert found["n"] == [str(2**62 + 1), "0.5"] and float(found["v"][1]) == 0.1 + 0.2
