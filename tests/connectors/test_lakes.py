"""Delta and Iceberg tables, against their own libraries' scans."""

import gzip
import json
import sys
from collections import Counter
from datetime import date
from pathlib import Path
from unittest.mock import Mock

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
from tallytree.connectors import open_source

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
    for first in 0, 100, 200:
        table.append(rows(100, first))
    tasks = table.scan().plan_files()
    gone = pa.table({"file_path": [task.file.file_path for task in tasks], "pos": [0, 17, 99]})
    pq.write_table(gone, tmp_path / "gone.parquet")
    # pyiceberg reads such files but writes none, so one is put into its plan.
    kind = {"content": DataFileContent.POSITION_DELETES, "file_format": FileFormat.PARQUET}
    for task in tasks:
        task.delete_files = {DataFile.from_args(file_path=str(tmp_path / "gone.parquet"), **kind)}
    monkeypatch.setattr(DataScan, "plan_files", lambda _: tasks)
    expected = table.scan().to_arrow()
    assert len(expected) == 297
    monkeypatch.setattr(table.io, "new_input", opening := Mock(wraps=table.io.new_input))
    assert_equal(table, expected)
    assert opening.call_count == 1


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


def test_iceberg_fields_inside_structs_lists_and_maps_are_matched_by_id(catalog):
    place = pa.struct({"city": pa.string(), "zip": pa.int32()})
    homes = [{"city": "A", "zip": 1}, None, {"city": None, "zip": 3}] * 3
    table = pa.table(
        {
            "home": pa.array(homes, place),
            "past": pa.array([homes[:n] for n in range(9)], pa.list_(place)),
            "named": pa.array([[("k", home)] for home in homes], pa.map_(pa.string(), place)),
        }
    )
    lake = catalog.create_table("shop.sales", table.schema)
    lake.append(table)
    for path in ("home",), ("past", "element"), ("named", "value"):
        lake.update_schema().rename_column((*path, "city"), "town").commit()
        lake.update_schema().add_column((*path, "city"), StringType()).commit()
    now = [home and {"town": home["city"], "zip": home["zip"], "city": None} for home in homes]
    expected = {
        "home": now,
        "past": [now[:n] for n in range(9)],
        "named": [[("k", home)] for home in now],
    }
    assert read(lake) == read(lake, batch_rows=2) == expected
    assert read(lake, start=4) == {name: values[4:] for name, values in expected.items()}
    assert read(lake, ["home"], where="home.town = 'A'") == {"home": now[::3]}


@pytest.mark.parametrize(
    ("hint", "ending"),
    [
        ("2", ".metadata.json"),
        ("3\r\n", ".metadata.json"),
        ("", ".metadata.json"),
        ("v1.metadata.json", ".metadata.json"),
        ("2\n", ".gz.metadata.json"),
        ("3", ".metadata.json.gz"),
    ],
)
def test_an_iceberg_folder_is_read_at_its_newest_version(catalog, hint, ending):
    table = catalog.create_table("shop.sales", rows(1).schema)
    table.append(rows(10))
    table.append(rows(10, 10))
    folder = Path(table.location().removeprefix("file://"))
    for number, path in enumerate(sorted(folder.glob("metadata/*.metadata.json")), 1):
        pack = gzip.compress if "gz" in ending else bytes
        path.with_name(f"v{number}{ending}").write_bytes(pack(path.read_bytes()))
        path.unlink()
    (folder / "metadata/version-hint.text").write_text(hint)
    assert read(folder)["id"] == [*range(20)]


def test_an_iceberg_hint_tells_a_commit_from_one_that_failed(catalog):
    table = catalog.create_table("shop.sales", rows(1).schema)
    table.append(rows(10))
    first, current = sorted(Path(table.location().removeprefix("file://")).glob("metadata/*.json"))
    current.with_name("00001-failed.metadata.json").write_bytes(first.read_bytes())
    with refused("failed commits"):
        read(current.parents[1])
    current.with_name("version-hint.text").write_text(current.name.removesuffix(".metadata.json"))
    assert read(current.parents[1])["id"] == [*range(10)]


@pytest.mark.parametrize("key", ["s3.region", "client.region", None])
def test_a_catalogs_own_region_and_endpoint_win(catalog, tmp_path, monkeypatch, key):
    catalog.create_table("shop.sales", rows(1).schema).append(rows(10))
    own = {key: "eu-north-1", "s3.endpoint": "http://127.0.0.1:1"} if key else {}
    described = {"catalog": {"lake": {"type": "sql", "uri": f"sqlite:///{tmp_path}/c.db", **own}}}
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", described)
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2")
    used = open_source("iceberg://lake", table="shop.sales")._table.io.properties
    assert (used["s3.region"], used["s3.endpoint"][-1]) == (
        ("eu-north-1", "1") if key else ("us-west-2", "2")
    )


@pytest.mark.parametrize("scheme", ["file:", "file://"])
def test_a_delta_clone_whose_files_lie_elsewhere(tmp_path, scheme):
    write_deltalake(origin := tmp_path / "origin", rows(30))
    write_deltalake(clone := tmp_path / "clone", rows(5, 30))
    added = logged(origin, 0, "add")
    commit(clone, {"add": added | {"path": f"{scheme}{origin}/{added['path']}"}})
    for source in clone, f"{scheme}{clone}", DeltaTable(clone, storage_options={"timeout": "9s"}):
        assert sorted(read(source)["id"]) == [*range(35)]


def test_delta_append_after_a_vacuum_or_once_the_log_has_expired(tmp_path):
    write_deltalake(tmp_path, rows(300))
    summary = tt.summarize(tmp_path)
    write_deltalake(tmp_path, rows(200, 300), mode="append")
    DeltaTable(tmp_path).optimize.compact()
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with refused("is gone. A vacuum .* anew"):
        summary.update(tmp_path)
    DeltaTable(tmp_path).create_checkpoint()
    for version in range(DeltaTable(tmp_path).version()):
        (tmp_path / "_delta_log" / f"{version:020}.json").unlink()
    with refused("version 0, which the summary holds, has expired from the log, summarize anew"):
        summary.update(tmp_path)
    assert (summary.n_rows, tt.summarize(tmp_path).n_rows) == (300, 500)


def test_a_delta_table_that_has_moved_on_since_its_object_was_loaded(tmp_path):
    write_deltalake(tmp_path, rows(30))
    summary = tt.summarize(tmp_path)
    write_deltalake(tmp_path, rows(20, 30), mode="append")
    DeltaTable(tmp_path).optimize.compact()
    held = DeltaTable(tmp_path)
    for first in 50, 60, 70:
        write_deltalake(tmp_path, rows(10, first), mode="append")
    assert summary.update(held).n_rows == 50 and summary.update(tmp_path).n_rows == 80


def test_delta_keeps_nulls_at_every_depth_of_mapped_columns(tmp_path):
    item = pa.struct({"n": pa.int64()})
    columns = {
        "list": pa.array([[{"n": 1}, None], None, [], [{"n": None}]] * 2, pa.list_(item)),
        "map": pa.array([None, [("a", {"n": 2})], [("b", None)], []] * 2, pa.map_("string", item)),
    }
    table = pa.table(columns)
    write_deltalake(tmp_path, table, configuration={"delta.columnMapping.mode": "name"})
    for size in 1, 3, 8:
        assert read(tmp_path, start=1, batch_rows=size) == table[1:].to_pydict()
