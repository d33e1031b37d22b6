"""What each warehouse's documentation demands. Only DuckDB and PostgreSQL are run."""

from datetime import UTC, date, datetime

import duckdb
import pyarrow as pa
import pytest
from long_runs import refused

import tallytree as tt


def model_of(**columns):
    return tt.summarize(pa.table(columns), columns=[*columns]).cluster(2)


def test_a_query_fails_on_text_that_was_loaded_as_booleans(tmp_path):
    (path := tmp_path / "a.csv").write_text("paid,plan\n" + "yes,a\nno,b\n" * 50)
    model = tt.summarize(path).cluster(2)
    with duckdb.connect() as connection:
        connection.read_csv(path).create("guessed")
        connection.read_csv(path, all_varchar=True).create("written")
        labels = connection.sql(model.to_sql("written")).to_arrow_table()["cluster"]
        assert labels.to_pylist() == model.predict(path).tolist()
        with pytest.raises(duckdb.BinderException):
            connection.sql(model.to_sql("guessed"))


def test_databricks_sees_no_variable_and_no_session_zone():
    days = [date(2024, 1, 1), date(2024, 6, 1)]
    query = model_of(a=["${price}", "x"], day=days).to_sql("t", dialect="databricks")
    assert "$" not in query and "UNIX_DATE" in query and "TIMESTAMP" not in query
    with refused("variable"):
        model_of(**{"${a}": ["x", "y"]}).to_sql("t", dialect="databricks")


def test_snowflake_gets_capitals_and_keeps_zones():
    times = [datetime(2024, month, 1, tzinfo=UTC) for month in (1, 6)]
    query = model_of(region=["x", "y"], Seen=times).to_sql("shop.sales", dialect="snowflake")
    assert '"SHOP"."SALES"' in query and '"REGION"' in query
    assert 'EPOCH_MICROSECOND, tt_row."Seen")' in query


def test_a_query_past_the_engines_limit_is_refused():
    model = model_of(a=[f"{n:03000}" for n in range(400)] * 3)
    assert len(model.to_sql("t")) > 1_100_000
    with refused("bigquery takes 1,024,000"):
        model.to_sql("t", dialect="bigquery")
