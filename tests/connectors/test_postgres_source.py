"""PostgreSQL as a source, by its address or as an ADBC cursor's stream, and as a sink."""

import re
import traceback

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from long_runs import SMALL, assert_holds, assert_same, customers, interrupt, refused
from postgres import client, fetch, run, store, values
from warehouses import PostgreSQL

import tallytree as tt
from benchmarks import planted
from tallytree.cli.main import execute
from tallytree.connectors import open_source


@pytest.fixture
def cursor(postgres):
    with postgres.cursor() as cursor:
        yield cursor


def stream(cursor, query):
    cursor.execute(query)
    return cursor.fetch_record_batch()


def test_a_streamed_table_is_summarized_and_labelled(cursor, tmp_path):
    table = planted.mixed().table(20_000).append_column("id", [np.arange(20_000)])
    store(cursor.connection, "sales", table)
    cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": "100000"})
    query = "SELECT * FROM sales ORDER BY id"
    summary = tt.summarize(stream(cursor, query), exclude=["id", "truth"], max_leaves=200)
    summary.check()
    counted = fetch(cursor.connection, "SELECT c0, count(*) FROM sales GROUP BY c0").to_pydict()
    assert summary.value_counts("c0") == dict(zip(*counted.values(), strict=True))
    assert summary.moments("x2").mean == pytest.approx(np.mean(table["x2"]))

    model = summary.cluster(6, starts=1)
    model.assign(stream(cursor, query), tmp_path / "labels.parquet", keep=["id"])
    labels = pq.read_table(tmp_path / "labels.parquet")["cluster"].to_numpy()
    np.testing.assert_array_equal(labels, model.predict(table))
    assert model.measure(stream(cursor, query)).sizes == dict(enumerate(np.bincount(labels)))
    with pytest.raises(tt.TallytreeError, match="stream"):
        model.refine(stream(cursor, query))


def test_the_types_of_postgres(cursor):
    cursor.execute("CREATE TYPE mood AS ENUM ('glad', 'sad')")
    cursor.execute("""
        CREATE TABLE typed AS SELECT
            n AS id, gen_random_uuid() AS token, now() AS seen, n % 2 = 0 AS even,
            (ARRAY['glad', 'sad'])[n % 2 + 1]::mood AS mood, ARRAY[n] AS list,
            (n % 2 * 100 + n / 1000.0)::numeric(9, 3) AS price,
            (ARRAY['a', 'bc'])[n % 2 + 1]::varchar(4) AS grade
        FROM generate_series(1, 400) AS n
    """)
    raw = tt.summarize(stream(cursor, "SELECT * FROM typed"), numeric=["price"], max_leaves=50)
    assert raw.value_counts("mood") == {b"glad": 200, b"sad": 200}
    query = "SELECT id, token, seen, even, mood::text, list, price::float8, grade FROM typed"
    summary = tt.summarize(stream(cursor, query), max_leaves=50)
    assert summary.columns == raw.columns == ["even", "mood", "price", "grade"]
    assert summary.value_counts("mood") == {"glad": 200, "sad": 200}
    assert summary.moments("price").mean == pytest.approx(50.2005)

    model = summary.cluster(2)
    labelled = fetch(cursor.connection, model.to_sql("typed", "postgres"))
    rows = stream(cursor, f"{query} ORDER BY id")
    assert labelled.sort_by("id")["cluster"].to_pylist() == model.predict(rows).tolist()
    assert sorted(model.sizes.values()) == [200, 200]


def test_an_address_gives_plain_types_and_takes_the_labels(cursor, postgres_address):
    cursor.execute("CREATE TYPE tier AS ENUM ('gold', 'tin')")
    cursor.execute("CREATE DOMAIN amount AS numeric(9, 3)")
    cursor.execute("""
        CREATE TABLE "Odd ones" AS SELECT
            gen_random_uuid() AS id, (ARRAY['gold', 'tin'])[n % 2 + 1]::tier AS tier,
            (n % 2 * 100 + n / 1000.0)::amount AS price, 'ab'::char(4) AS pad, '{}'::jsonb AS doc,
            'infinity'::date AS ends, ARRAY[n] AS list, n * interval '1 day' AS age
        FROM generate_series(1, 400) AS n
    """)
    table = {"table": "Odd ones"}
    summary = tt.summarize(postgres_address, exclude=["age", "list"], **table)
    assert summary.value_counts("tier") == {"gold": 200, "tin": 200}
    assert summary.moments("price").mean == pytest.approx(50.2005)
    model = summary.cluster(2)
    into = {"output_table": "labels", "overwrite": True, **table}
    for keep in (None, ["id", "price", "pad", "tier"]):
        model.assign(postgres_address, postgres_address, keep=keep, **into)
        both = f"({model.to_sql('Odd ones', 'postgres')}) AS own JOIN labels"
        joined = f"SELECT 1 FROM {both} USING (cluster, {', '.join(keep or ['id'])})"
        assert len(fetch(cursor.connection, joined)) == 400
    with refused("already exists"):
        model.assign(postgres_address, postgres_address, output_table="labels", **table)
    cursor.execute('CREATE VIEW seen AS SELECT * FROM "Odd ones"')
    with refused("also the input"):
        into = {"table": "seen", "output_table": "Odd ones", "overwrite": True}
        model.assign(postgres_address, postgres_address, **into)
    with refused("order"):
        model.predict(postgres_address, **table)
    assert len(model.predict(postgres_address, query="SELECT * FROM seen ORDER BY price;")) == 400


def test_failed_labels_leave_the_old_table(postgres, postgres_address):
    table = customers(3000)
    store(postgres, "kept", table[:5])
    model = tt.summarize(table, **SMALL).cluster(2, starts=1)
    with pytest.raises(ZeroDivisionError):
        model.assign(
            table, postgres_address, output_table="kept", overwrite=True, progress=lambda *_: 1 / 0
        )
    assert fetch(postgres, "SELECT * FROM kept") == table[:5]
    assert not fetch(postgres, "SELECT 1 FROM pg_tables WHERE tablename LIKE 'tallytree%'")


def test_one_snapshot_identity_and_growth(cursor, postgres_address, tmp_path):
    table = customers(20_000)
    store(cursor.connection, "growing", table)
    options = {"table": "growing", **SMALL}
    with open_source(postgres_address, table="growing") as opened:
        cursor.adbc_ingest("growing", more := customers(100, 1, 20_000), "append")
        summary = tt.summarize(opened, watermark="id", **SMALL)
    assert_holds(summary, table)
    both = pa.concat_tables([table, more])
    assert_holds(summary.update(postgres_address, table="growing"), both)

    interrupt(tt.summarize, postgres_address, after=5000, checkpoint=tmp_path / "a", **options)
    whole = tt.summarize(postgres_address, checkpoint=tmp_path / "a", resume=True, **options)
    assert_same(whole, tt.summarize(both, **SMALL))
    assert whole.update(postgres_address, table="public.growing").n_rows == 20_100
    cursor.execute("UPDATE growing SET c0 = 'z' WHERE id = 9000")
    with refused("has changed"):
        whole.update(postgres_address, table="growing")
    assert tt.summarize(postgres_address, where="id < 50", **options).n_rows == 50


def test_the_password_is_in_no_output(postgres, postgres_address, tmp_path, capsys):
    store(postgres, "plain", customers(1000))
    password = re.search(r"tester:(\w+)@", postgres_address)[1]
    wrong = postgres_address.replace(password, f"{password}@/ %zz")
    as_option = postgres_address.replace(f":{password}", "") + f"?password={password}"
    line = ["run", "--table", "plain", "-k", "2", "--overwrite", "-o", str(tmp_path)]
    assert [execute([*line, a]) for a in (wrong, as_option, postgres_address)] == [1, 0, 0]
    label = ["assign", str(tmp_path / "segments.model"), postgres_address, "--table", "plain"]
    assert execute([*label, "-o", postgres_address, "--output-table", "out"]) == 0
    assert execute([*label, "-o", postgres_address]) == 1
    assert execute(["info", postgres_address]) == 1
    assert execute(["info", "a", postgres_address]) == 2
    assert execute(["info", str(tmp_path / "summary.tally"), "--json"]) == 0
    with pytest.raises(tt.TallytreeError) as caught:
        tt.summarize(wrong)
    told = "".join([*capsys.readouterr(), *traceback.format_exception(caught.value)])
    assert password not in told and "authentication failed" in told
    assert not any(password.encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_a_password_among_keywords_is_hidden():
    for secret in ("s3cret", "'a s3cret'"):
        with pytest.raises(tt.TallytreeError) as caught:
            tt.summarize(f"host=127.0.0.1 password={secret} dbname=shop")
        assert "s3cret" not in str(caught.value)


def test_nested_arrays_are_kept_whole(cursor, postgres_address):
    grid = "ARRAY[[n, 1], [2, 3]] AS grid FROM generate_series(1, 40) AS n"
    cursor.execute(f"CREATE TABLE grids AS SELECT n % 2 AS odd, {grid}")
    model = tt.summarize(postgres_address, table="grids", columns=["odd"]).cluster(2)
    into = {"table": "grids", "output_table": "grid_labels", "keep": ["grid"]}
    model.assign(postgres_address, postgres_address, **into)
    assert len(fetch(cursor.connection, "SELECT 1 FROM grids JOIN grid_labels USING (grid)")) == 40


@pytest.mark.slow
@pytest.mark.parametrize("where", [None, "b < 'z' AND a >= 'a'", "n < 6000"])
def test_a_scan_resumes_in_its_order_whatever_the_planner_prefers(
    postgres_address, tmp_path, where
):
    shop, halves = PostgreSQL(postgres_address), "CASE WHEN n % 2 = 0 THEN 'a' ELSE 'b' END"
    shop.execute(
        "CREATE TABLE t (n int, a text, b text, pad text) WITH (autovacuum_enabled = off)",
        f"INSERT INTO t SELECT n, {halves}, 'v' || n % 3, repeat('x', 300) "
        "FROM generate_series(0, 59999) AS n ORDER BY hashint4(n / 2), n",
        "CREATE INDEX ON t (a, b)",
        "CREATE INDEX ON t (n, a, b)",
    )
    options = {"columns": ["a", "b"], "where": where, "checkpoint": tmp_path / "a", "max_leaves": 8}
    interrupt(tt.summarize, shop.source, after=2000, **options)
    with refused("unfinished"):
        tt.load(tmp_path / "a")
    shop.execute("VACUUM ANALYZE t", f"ALTER DATABASE {shop.name} SET random_page_cost = 0.1")
    summary = tt.summarize(shop.source, resume=True, **options)
    rows = 6000 if where == "n < 6000" else 60_000
    assert summary.value_counts("a") == dict.fromkeys("ab", rows / 2)
    assert summary.value_counts("b") == dict.fromkeys(["v0", "v1", "v2"], rows / 3)


@pytest.mark.parametrize("first", [10**18, 10**19 - 150])
def test_long_numerics_are_exact(postgres, postgres_address, first):
    rows = f"SELECT {first}::numeric + n, {first}::numeric + n % 2, 0.1 + n % 3 * 1e-18, n % 4"
    run(
        postgres,
        "DROP TABLE IF EXISTS long",
        "CREATE TABLE long (id numeric(20) PRIMARY KEY, code numeric(20), rate numeric, n int)",
        f"INSERT INTO long {rows} FROM generate_series(0, 119) AS n",
    )
    table = {"table": "long"}
    summary = tt.summarize(postgres_address, watermark="id", categorical=["code", "rate"], **table)
    run(postgres, f"INSERT INTO long {rows} FROM generate_series(120, 239) AS n")
    summary.update(postgres_address, **table)
    codes = {int(code): n for code, n in summary.value_counts("code").items()}
    assert codes == {first: 120, first + 1: 120}
    assert summary.value_counts("rate") == {f"0.1{n:017}": 80 for n in range(3)}
    model = summary.cluster(2, starts=1)
    model.assign(postgres_address, postgres_address, output_table=f"of_{first}", **table)
    assert values(postgres, f"SELECT count(*) FROM long JOIN of_{first} USING (id)") == [(240,)]


@pytest.mark.slow
def test_latin1_an_enum_named_like_a_date_and_column_grants(postgres_address):
    shop = PostgreSQL(postgres_address, "ENCODING 'LATIN1' TEMPLATE template0")
    shop.execute(
        "CREATE TYPE date_bucket AS ENUM ('early', 'late')",
        "CREATE TABLE t (city text, bucket date_bucket, salary int)",
        "INSERT INTO t VALUES ('K' || chr(246) || 'ln', 'early', 1), ('Bonn', 'late', 2)",
        "CREATE ROLE analyst LOGIN PASSWORD 'open sesame'",
        "GRANT SELECT (city, bucket) ON t TO analyst",
    )
    address = " " + re.sub("tester:\\w+", "analyst:open sesame", shop.source)
    summary = tt.summarize(address, where="city <> 'Zürich'")
    assert summary.columns == ["city", "bucket"]
    assert summary.value_counts("city") == {"Köln": 1, "Bonn": 1}
    assert summary.value_counts("bucket") == {"early": 1, "late": 1}
    summary.cluster(2).assign(address, shop.source, output_table="labels", keep=["city", "bucket"])
    with client(shop.source) as connection:
        assert values(connection, "SELECT count(*) FROM t NATURAL JOIN labels") == [(2,)]


@pytest.mark.parametrize("before", [" ", "'", "jdbc:", "my "])
@pytest.mark.parametrize(
    "form", ["me:hush hush@127.0.0.1:{}/db", "127.0.0.1:{}/db?password=a hush"]
)
def test_a_password_with_a_space_is_hidden(postgres_address, capsys, before, form):
    port = re.search(r":(\d+)/", postgres_address)[1]
    address = f"{before}postgresql://{form.format(port)}"
    assert [execute(line) for line in (["inspect", address], ["info", "a", address])] == [1, 2]
    told = capsys.readouterr().err
    for use in tt.summarize, tt.load, lambda path: tt.summarize(customers(9)).save(path):
        with pytest.raises(tt.TallytreeError) as caught:
            use(address)
        told += "".join(traceback.format_exception(caught.value))
    assert "hush" not in told


@pytest.mark.parametrize("first", [10**18, 10**19])
def test_a_long_primary_key_is_found_by_itself(postgres, postgres_address, tmp_path, first):
    rows = f"({first}::numeric + n)::numeric(20) AS id, n % 2 AS odd"
    run(postgres, f"CREATE TABLE keyed_{first} AS SELECT {rows} FROM generate_series(0, 499) n")
    model = tt.run(postgres_address, tmp_path, 2, table=f"keyed_{first}")
    labels = pq.read_table(tmp_path / "labels.parquet")
    assert model.columns == ["odd"] and labels.column_names[:2] == ["id", "cluster"]
    assert sorted(map(int, labels["id"].to_pylist())) == [*range(first, first + 500)]
