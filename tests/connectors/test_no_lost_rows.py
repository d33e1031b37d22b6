"""Inputs whose rows or values would be lost, changed or counted when they are dead."""

from datetime import datetime

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

import tallytree as tt

TABLE = pa.table({"a": ["x", "y"] * 50, "b": ["p", "q"] * 50})


@pytest.fixture(scope="module")
def model():
    return tt.summarize(TABLE).cluster(2)


@pytest.mark.parametrize("part", ["", "data", "data/*.parquet", "**/*.parquet"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_no_part_of_a_table_with_a_log_is_read(tmp_path, log, kind, part):
    for path in (tmp_path / log, tmp_path / "data" / "0.parquet"):
        path.parent.mkdir()
    (tmp_path / log).write_text("{}")
    pq.write_table(TABLE, tmp_path / "data" / "0.parquet")
    with pytest.raises(tt.TallytreeError, match=kind):
        tt.summarize(tmp_path / part)


def test_rows_in_another_format_are_not_skipped(tmp_path):
    (tmp_path / "a.csv").write_text("ORCID,b\n" + "x,p\ny,q\n" * 20)
    assert tt.summarize(tmp_path, categorical=["ORCID"]).n_rows == 40
    (tmp_path / "b.csv.bz2").write_bytes(b"BZh91AY")
    with pytest.raises(tt.TallytreeError, match=r"b\.csv\.bz2"):
        tt.summarize(tmp_path)
    (tmp_path / "b.csv.bz2").unlink()
    pyarrow.orc.write_table(TABLE, tmp_path / "000000_0")
    with pytest.raises(tt.TallytreeError, match=r"000000_0' .ORC. and"):
        tt.summarize(tmp_path)


def test_long_ids_are_not_rounded_to_match_floats(tmp_path, model):
    paths = [tmp_path / "1.parquet", tmp_path / "2.parquet"]
    for path, ids in zip(paths, (2**62 + np.arange(100), np.arange(100.0)), strict=True):
        pq.write_table(TABLE.append_column("id", [ids]), path)
    with pytest.raises(tt.TallytreeError, match="column 'id'"):
        model.assign(paths, tmp_path / "labels.parquet", keep="id")


def test_the_last_day_as_spark_writes_it_is_kept(tmp_path, model):
    table = TABLE.append_column("until", [[datetime(9999, 12, 31)] * 100])
    pq.write_table(
        table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    model.assign(tmp_path / "a.parquet", tmp_path / "labels.parquet", keep="until")
    assert pq.read_table(tmp_path / "labels.parquet")["until"].equals(table["until"])


@pytest.mark.parametrize(
    "query", ["FROM 'src.parquet'", "FROM read_parquet('s*.parquet')", "FROM src.parquet", "FROM v"]
)
def test_a_file_that_a_query_reads_is_not_replaced(tmp_path, monkeypatch, model, query):
    monkeypatch.chdir(tmp_path)
    pq.write_table(TABLE, "src.parquet")
    with duckdb.connect() as connection:
        if query == "FROM v":
            connection.execute("CREATE VIEW v AS FROM 'src.parquet'")
        with pytest.raises(tt.TallytreeError, match="also an input"):
            model.assign(connection, "src.parquet", query=query, overwrite=True)
    assert pq.read_table("src.parquet").equals(TABLE)
