"""PostgreSQL as a source, through the Arrow stream of an ADBC cursor."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from postgres import fetch, postgres, store  # noqa: F401

import tallytree as tt
from benchmarks import planted


@pytest.fixture
def cursor(postgres):  # noqa: F811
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
