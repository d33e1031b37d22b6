"""Delta and Iceberg tables, against their own libraries' scans."""

import json
import sys
from collections import Counter
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from long_runs import refused
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import StringType
from source_reading import read

import tallytree as tt
from tallytree.cli.main import execute

ODD = ["a b", "c/d%20", "é=1", None]


def rows(count, first=0):
    rng = np.random.default_rng(first)
    return pa.table(
        {
            "id": np.arange(first, first + count),
            "plan": rng.choice(["free", "pro", "basic"], count),
            "region": pa.array(ODD).take(rng.integers(4, size=count)),
            "day": pa.array([date(2026, 1, 1 + int(n)) for n in rng.integers(2, size=count)]),
            "spend": rng.normal(size=count),
        }
    )


def assert_equal(source, expected, **options):
    ours = read(source, **options)
    assert [*ours] == expected.column_names
    assert Counter(zip(*ours.values(), strict=True)) == Counter(
        zip(*expected.to_pydict().values(), strict=True)
    )


def scan(path, version=None):
    return pa.table(DeltaTable(path, version).scan())


def commit(path, *actions):
    """For what deltalake reads but does not write."""
    name = f"{DeltaTable(path).version() + 1:020}.json"
    (path / "_delta_log" / name).write_text("\n".join(map(json.dumps, actions)))


def logged(path, version, kind):
    lines = (path / "_delta_log" / f"{version:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


@pytest.fixture
def catalog(tmp_path):
    made = SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    made.create_namespace("shop")
    return made


@pytest.mark.parametrize("partitions", [None, ["region", "day"]])
def test_delta_at_each_version(tmp_path, partitions):
    path = tmp_path / "the sales"
    write_deltalake(path, rows(300), partition_by=partitions)
    write_deltalake(path, rows(200, 300), mode="append")
    DeltaTable(path).delete("plan = 'pro' AND id < 350")
    wider = rows(100, 500).append_column("new", [["x"] * 100])
    write_deltalake(path, wider, mode="append", schema_mode="merge")
    DeltaTable(path).optimize.compact()
    write_deltalake(path, rows(50, 600), mode="overwrite", schema_mode="merge")
    for version in range(DeltaTable(path).version() + 1):
        assert_equal(path, scan(path, version), version=version)
    assert_equal(DeltaTable(path, 2), whole := scan(path, 2))
    chosen = pa.table(DeltaTable(path, 2).scan(predicate="region = 'a b' AND day > '2026-01-01'"))
    assert 0 < len(chosen) < len(whole)
    assert_equal(path, chosen, version=2, where="region = 'a b' AND day > '2026-01-01'")
    with refused("Cannot read the Delta table"):
        tt.inspect(path, version=99)


def test_delta_with_a_renamed_column(tmp_path):
    mapped = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path, rows(300), partition_by=["day"], configuration=mapped)
    facts = logged(tmp_path, 0, "metaData")
    facts["schemaString"] = facts["schemaString"].replace('"plan"', '"tariff"')
    commit(tmp_path, {"metaData": facts})
    assert "tariff" in scan(tmp_path).column_names
    for version in (0, 1):
        assert_equal(tmp_path, scan(tmp_path, version), version=version)


def test_delta_with_a_deletion_vector(tmp_path):
    from pyroaring import BitMap

    write_deltalake(tmp_path, rows(300), configuration={"delta.enableDeletionVectors": "true"})
    summary, added = tt.summarize(tmp_path), logged(tmp_path, 0, "add")
    # The protocol's inline form: a magic, one 32-bit bitmap under key 0, all in Z85.
    bits = (1681511377).to_bytes(4, "little") + (1).to_bytes(8, "little") + bytes(4)
    bits += BitMap([0, 9, 10, 250]).serialize()
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = np.frombuffer(bits + bytes(-len(bits) % 4), ">u4").tolist()
    text = "".join(digits[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    vector = {
        "storageType": "i",
        "pathOrInlineDv": text,
        "sizeInBytes": len(bits),
        "cardinality": 4,
    }
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(tmp_path, {"remove": removed}, {"add": added | {"deletionVector": vector}})
    assert len(scan(tmp_path)) == 296
    assert_equal(tmp_path, scan(tmp_path), batch_rows=7)
    assert read(tmp_path, start=8)["id"][:2] == [11, 12]
    with refused("deleted or changed"):
        summary.update(tmp_path)


def test_delta_append_reads_only_what_came_and_outlasts_compaction(tmp_path):
    write_deltalake(tmp_path, rows(300))
    summary, first = tt.summarize(tmp_path), Path(DeltaTable(tmp_path).file_uris()[0])
    write_deltalake(tmp_path, rows(200, 300), mode="append")
    DeltaTable(tmp_path).optimize.compact()
    write_deltalake(tmp_path, rows(100, 500), mode="append")
    first.unlink()
    for _ in range(2):
        summary.update(tmp_path)
        assert summary.value_counts("plan") == Counter(scan(tmp_path)["plan"].to_pylist())
    with refused("does not lead"):
        summary.update(tmp_path, version=1)
    with refused("count twice"):
        tt.merge([summary, tt.summarize(tmp_path, version=2)])
    DeltaTable(tmp_path).update({"plan": "'gold'"}, predicate="id = 7")
    with refused("deleted or changed"):
        summary.update(tmp_path)
    assert summary.n_rows == 600


def test_iceberg_at_each_snapshot(catalog):
    table = catalog.create_table("shop.sales", rows(1).schema)
    table.append(rows(300))
    table.update_spec().add_identity("plan").commit()
    table.append(rows(200, 300))
    table.delete("plan = 'pro' AND id < 350")
    table.update_schema().rename_column("region", "area").commit()
    table.update_schema().add_column("region", StringType()).commit()
    table.append(rows(100, 500).rename_columns({"region": "area"}))
    table.overwrite(table.scan().to_arrow())
    for snapshot in table.snapshots():
        expected = table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()
        assert_equal(table, expected, version=snapshot.snapshot_id)
    latest, folder = table.scan().to_arrow(), table.location().removeprefix("file://")
    assert_equal(folder, latest)
    assert_equal(table.metadata_location.removeprefix("file://"), latest)
    assert_equal(catalog, latest, table="shop.sales")
    chosen = latest.filter((pc.field("plan") == "pro") & (pc.field("id") >= 400))
    assert_equal(table, chosen, where="plan = 'pro' and id >= 400 and day >= DATE '2026-01-01'")


def test_iceberg_with_added_files_and_a_named_catalog(catalog, tmp_path, monkeypatch, capsys):
    pq.write_table(rows(300), tmp_path / "plain.parquet")
    table = catalog.create_table("shop.sales", rows(1).schema)
    table.add_files([str(tmp_path / "plain.parquet")])
    table.update_schema().rename_column("plan", "tariff").commit()
    assert_equal(table, table.scan().to_arrow())
    described = {"catalog": {"lake": {"type": "sql", "uri": f"sqlite:///{tmp_path}/c.db"}}}
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", described)
    assert execute(["inspect", "iceberg://lake", "--table", "shop.sales"]) == 0
    assert "300 rows" in capsys.readouterr().out


def test_iceberg_with_position_deletes(catalog, tmp_path, monkeypatch):
    from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
    from pyiceberg.table import DataScan

    table = catalog.create_table("shop.sales", rows(1).schema)
    table.append(rows(300))
    [task] = table.scan().plan_files()
    gone = pa.table({"file_path": [task.file.file_path] * 3, "pos": [0, 17, 299]})
    pq.write_table(gone, tmp_path / "gone.parquet")
    # pyiceberg reads such files but writes none, so one is put into its plan.
    kind = {"content": DataFileContent.POSITION_DELETES, "file_format": FileFormat.PARQUET}
    task.delete_files = {DataFile.from_args(file_path=str(tmp_path / "gone.parquet"), **kind)}
    monkeypatch.setattr(DataScan, "plan_files", lambda _: [task])
    expected = table.scan().to_arrow()
    assert len(expected) == 297
    assert_equal(table, expected)


def test_iceberg_append(catalog):
    table = catalog.create_table("shop.sales", rows(1).schema)
    table.append(rows(300))
    summary = tt.summarize(table)
    table.append(rows(200, 300))
    table.append(rows(100, 500))
    summary.update(table).update(table.location().removeprefix("file://"))
    assert summary.value_counts("plan") == Counter(table.scan().to_arrow()["plan"].to_pylist())
    table.delete("id = 7")
    with refused("deleted or changed"):
        summary.update(table)


def test_a_missing_library_gives_the_command(tmp_path, monkeypatch):
    write_deltalake(tmp_path, rows(10))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with refused(r'pip install "\.\[delta\]"'):
        tt.inspect(tmp_path)
