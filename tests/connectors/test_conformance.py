"""The test tables of Delta, Iceberg, ORC and Excel readers give those readers' rows."""

from collections import Counter
from datetime import UTC, date, datetime, time
from decimal import Decimal
from urllib.parse import unquote
from uuid import UUID

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from pyiceberg.table import StaticTable
from source_reading import read

from tallytree.connectors.lakes.iceberg import IcebergSource, open_iceberg


@pytest.fixture
def tables(shared):
    if not (shared / "conformance").is_dir():
        pytest.skip(f"no conformance tables in {shared}")
    return shared / "conformance"


@pytest.fixture
def iceberg(tables, monkeypatch):
    """These tables hold relative paths."""
    monkeypatch.chdir(tables / "duckdb-iceberg")
    return tables / "duckdb-iceberg/data/persistent"


def assert_rows(found, expected):
    """In any order."""
    assert {*found} == {*expected.column_names} and len(expected)
    ours = pa.table({name: pa.array(found[name], expected[name].type) for name in found})
    theirs = expected.select(ours.column_names)
    assert Counter(map(repr, ours.to_pylist())) == Counter(map(repr, theirs.to_pylist()))


@pytest.mark.parametrize(
    "name",
    [
        "table-with-columnmapping-mode-id",
        "table-with-columnmapping-mode-name",
        "dv-with-columnmapping",
        "data-reader-partition-values",
    ],
)
def test_delta_tables_give_the_rows_that_spark_read(tables, name):
    folder = tables / "delta-kernel-rs" / name
    expected, found = pq.read_table(folder / "expected"), read(folder / "delta", batch_rows=2)
    if "as_timestamp" in found:  # Its partition has no zone, and Spark read it in its own.
        assert {*found.pop("as_timestamp")} == {datetime(2021, 9, 8, 11, 11, 11, tzinfo=UTC), None}
        expected = expected.drop_columns("as_timestamp")
    assert_rows(found, expected)


@pytest.mark.parametrize(
    "name",
    [
        "delta-kernel-rs/stats-writing-all-types/delta",
        "delta-rs/delta-0.8.0-special-partition",
    ],
)
def test_delta_tables_give_the_rows_of_deltalake(tables, name):
    assert_rows(read(tables / name), pa.table(DeltaTable(tables / name).scan()))


def test_widened_delta_columns_keep_their_values(tables):
    """deltalake does not scan this table, and DuckDB widens the files' types by itself."""
    folder = tables / "delta-kernel-rs/type-widening"
    stored = duckdb.read_parquet(f"{folder}/*.parquet", union_by_name=True).to_arrow_table()
    assert_rows(read(folder), stored)


def test_a_mapped_struct_in_a_query_and_a_condition(tables):
    folder = tables / "delta-kernel-rs/table-with-columnmapping-mode-id"
    structs = pq.read_table(folder / "expected")["nested_struct"].drop_null().to_pylist()
    query = "SELECT nested_struct.ac.aca AS n FROM data WHERE n IS NOT NULL"
    assert sorted(read(folder / "delta", query=query)["n"]) == sorted(
        own["ac"]["aca"] for own in structs
    )
    chosen = read(folder / "delta", ["nested_struct"], where="nested_struct.aa = '1'")
    assert chosen["nested_struct"] == [own for own in structs if own["aa"] == "1"] != []


def test_an_iceberg_table_with_defaults_gives_the_rows_of_pyiceberg(iceberg):
    folder = iceberg / "add_columns_with_defaults/default.db/add_columns_with_defaults"
    newest = max(folder.glob("metadata/*.metadata.json"))
    assert_rows(read(folder), StaticTable.from_metadata(str(newest)).scan().to_arrow())


def test_an_iceberg_partition_that_its_files_lack(iceberg):
    """pyiceberg does not scan this table, whose folders also spell out the partitions."""
    folder = iceberg / "partition_timestamptz/default.db/partition_timestamptz"
    expected = [
        row | {"partition_col": datetime.fromisoformat(unquote(path.parent.name).split("=")[1])}
        for path in folder.glob("data/*/*.parquet")
        for row in pq.ParquetFile(path).read().to_pylist()
    ]
    assert_rows(read(folder), pa.Table.from_pylist(expected))


def test_fields_added_to_an_iceberg_struct_have_their_defaults(iceberg):
    name = "add_columns_with_defaults_in_struct"
    folder = iceberg / name / "default.db" / name
    stored = [row for path in folder.glob("data/*") for row in pq.read_table(path)["a"].to_pylist()]
    old, new = ([row for row in stored if (len(row) > 1) == late] for late in (False, True))
    defaults = {
        "col_boolean": True,
        "col_integer": 342342,
        "col_long": -(2**63),
        "col_float": pytest.approx(0.34234),
        "col_double": 0.342343242342342,
        "col_decimal": Decimal("12345.00"),
        "col_date": date(2003, 10, 20),
        "col_time": time(microsecond=12345),
        "col_timestamp": datetime(1970, 1, 1, microsecond=12345),
        "col_timestamptz": datetime(1970, 1, 1, microsecond=12345, tzinfo=UTC),
        "col_string": "HELLO",
        "col_uuid": UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7"),
        "col_fixed": bytes.fromhex("010203ff03"),
        "col_binary": bytes.fromhex("0102"),
    }
    assert old and new and read(folder)["a"] == [row | defaults for row in old] + new


def test_gzipped_iceberg_metadata(iceberg, monkeypatch):
    monkeypatch.setattr(IcebergSource, "files", lambda *_: [])  # The table comes without its data.
    source = open_iceberg(str(iceberg / "iceberg/lineitem_iceberg_gz"), None, None, None)
    assert source.version == 4468019210336628573 and "l_orderkey" in source.schema.names


@pytest.mark.parametrize("name", ["TestOrcFile.test1.orc", "decimal.orc"])
def test_orc_files_give_the_rows_of_pyarrow(tables, name):
    assert read(tables / "orc" / name) == pyarrow.orc.read_table(tables / "orc" / name).to_pydict()


@pytest.mark.parametrize("ending", ["xlsx", "xlsb"])
def test_the_one_visible_sheet_beside_hidden_ones_and_a_chart(tables, ending):
    sheet = openpyxl.load_workbook(tables / "calamine/any_sheets.xlsx")["Visible"]
    first, second = zip(*filter(any, sheet.values), strict=True)
    found = read(tables / f"calamine/any_sheets.{ending}", header=False)
    assert found["column0"][:3] == [*map(str, first[:3])] and len(found["column0"]) == len(first)
    assert found["column1"] == [*second]


def test_a_workbook_whose_dates_count_from_1904(tables):
    found = read(tables / "calamine/date_1904.xlsx", header=False)
    assert found == {"column0": ["2021-01-01", "2021-01-02", "255:10:10"], "column1": [15, 16, 17]}


def test_a_carriage_return_in_a_cell(tables):
    assert read(tables / "calamine/has_x000D_.xlsx", header=False) == {"column0": ["ABC\r\nDEF"]}
