"""No file of rows in a folder is passed over in silence."""

import bz2
import os

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from source_reading import read, refused

CSV, LINES = "plan,spend\npro,1\nfree,2\n", '{"plan": "pro", "spend": 1}\n' * 2


@pytest.mark.parametrize(
    "files",
    [
        {"jan.csv": CSV, "feb.xlsx": None},
        {"jan.csv": CSV, "feb.txt": "plan,spend\npro,1\n"},
        {"jan.csv": CSV, "feb.dat": CSV.replace("plan", "tier").replace(",", "|")},
        {"jan.csv": CSV, "feb": CSV.encode("utf-16")},
        {"jan.csv": CSV, "feb.json": LINES},
        {"jan.jsonl": LINES, "feb.json": '[\n  {\n    "spend": 1\n  }\n]'},
        {"jan.jsonl": LINES, "feb.json": '{"plan": "free", "spend": 2}'},
        {"jan.jsonl": LINES, "feb.jsonl.bz2": bz2.compress(LINES.encode())},
        {"jan.json": LINES, "feb.txt": CSV},
    ],
)
def test_rows_in_another_kind_of_file_are_refused_by_name(tmp_path, files):
    for name, content in files.items():
        if content is None:
            openpyxl.Workbook().save(tmp_path / name)
        else:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    for source in tmp_path, tmp_path / "*":
        with refused([*files][1]):
            read(source)
    assert read(tmp_path / "jan*")["plan"][0] == "pro"


@pytest.mark.parametrize(("name", "content"), [("jan.csv", CSV), ("jan.jsonl", LINES)])
def test_notes_and_manifests_are_passed_over(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    (tmp_path / "README.txt").write_text("Sales, by plan\n\nOne file a month.\nAsk us, or not.\n")
    (tmp_path / "manifest.json").write_text('{\n "entries": [\n  {"url": "a"},\n  {"url": "b"}\n]}')
    (tmp_path / "~$feb.xlsx").write_text("a lock")
    assert read(tmp_path) == read(tmp_path / name)


@pytest.mark.slow
def test_empty_objects_that_mark_folders(s3):
    from deltalake import write_deltalake
    from pyarrow.fs import S3FileSystem

    store = S3FileSystem(
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        region="us-east-1",
    )
    bucket, options = s3.removeprefix("s3://"), {"allow_http": "true"}
    pq.write_table(pa.table({"n": [1, 2]}), f"{bucket}/x/day=1/a.parquet", filesystem=store)
    for values in [1], [2]:
        table = pa.table({"n": values})
        write_deltalake(f"{s3}/lake", table, mode="overwrite", storage_options=options)
    for marker in "x", "x/day=1", "lake", "lake/_delta_log":
        store.open_output_stream(f"{bucket}/{marker}").close()
    for name in "x", "x/", "x/*/*.parquet", "x/day=1":
        assert read(f"{s3}/{name}") == {"n": [1, 2], "day": ["1", "1"]}
    assert read(f"{s3}/lake") == {"n": [2]}


@pytest.mark.parametrize("where", ["day = date '2024-01-03'", "day IN (date '2024-01-03')"])
def test_a_date_equals_text_that_spells_it_in_another_way(tmp_path, where):
    from deltalake import write_deltalake

    table = pa.table({"n": [1, 2], "day": ["2024-1-3", "2024-1-4"]})
    pq.write_to_dataset(table, tmp_path / "folders", partition_cols=["day"])
    pq.write_table(table, tmp_path / "file.parquet")
    write_deltalake(tmp_path / "delta", table, partition_by=["day"])
    for name in "folders", "file.parquet", "delta":
        assert read(tmp_path / name, ["n"], where=where) == {"n": [1]}
