import os
import pickle
import shutil
import subprocess
import sys
from importlib.metadata import version

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from source_reading import batches, count, fingerprint, read, refused, request_for

from tallytree.connectors import Request, open_source


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def test_folders_are_read_in_natural_order_without_their_clutter(tmp_path):
    folder = tmp_path / "ventes [été] 2024"
    for number in (10, 2, 1):
        write(folder / f"part-{number}.PARQUET", {"n": [number]})
    write(folder / "part-3", {"n": [3]})
    write(folder / "_temporary" / "a.parquet", {"n": [-1]})
    write(folder / ".hidden.parquet", {"n": [-1]})
    write(folder / "no-rows.parquet", {"n": pa.array([], pa.string())})
    (folder / "_SUCCESS").touch()
    (folder / "empty.parquet").touch()
    (folder / "README.txt").write_text("Sales\n")
    assert read(folder) == read(folder / "**" / "*") == {"n": [1, 2, 3, 10]}
    assert read(folder / "part-1*") == {"n": [1, 10]}


def test_lists_keep_their_order_and_name_a_path_once(tmp_path, monkeypatch):
    a, b = write(tmp_path / "a[1].parquet", {"n": [1]}), write(tmp_path / "a1.parquet", {"n": [2]})
    (tmp_path / "link").symlink_to(a)
    monkeypatch.chdir(tmp_path)
    assert read([b, a, "./a1.parquet", "link"]) == {"n": [2, 1]}


def test_partition_columns(tmp_path):
    write(tmp_path / "zip=001" / "shop=a%2Fb%20c" / "0.parquet", {"n": [1]})
    write(tmp_path / "zip=2" / "shop=__HIVE_DEFAULT_PARTITION__" / "0.parquet", {"n": [2]})
    write(tmp_path / "zip=3" / "shop=x" / "0.parquet", {"n": [3], "shop": ["real"]})
    expected = {"n": [1, 2, 3], "zip": ["001", "2", "3"], "shop": ["a/b c", None, "real"]}
    assert read(tmp_path) == expected
    assert read(tmp_path, ["zip"]) == {"zip": expected["zip"]}
    assert read(tmp_path / "zip=2") == {"n": [2], "zip": ["2"], "shop": [None]}
    with open_source(tmp_path) as source:
        assert source.sample(request_for(source), 9).to_pydict() == expected


def test_types_are_widened_across_files(tmp_path):
    first = {
        "int": pa.array([1], pa.int8()),
        "real": [2**60],
        "text": ["a"],
        "untyped": [None],
        "mistyped": pa.array([None], pa.float64()),
        "enum": pa.array(["x"]).dictionary_encode(),
    }
    second = {"int": [2**40], "real": [1.7], "text": pa.array(["b"], pa.large_string())}
    second |= {"untyped": [3], "mistyped": ["c"], "enum": ["y"]}
    write(tmp_path / "1.parquet", first)
    write(tmp_path / "2.parquet", dict(reversed(second.items())))
    assert read(tmp_path) == {
        "int": [1, 2**40],
        "real": [2.0**60, 1.7],
        "text": ["a", "b"],
        "untyped": [None, 3],
        "mistyped": [None, "c"],
        "enum": ["x", "y"],
    }


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("clash", r"'clash' is int64 in .*1.parquet.* string in .*2.parquet"),
        ("gone", r"'gone' is missing from .*2.parquet"),
        ("late", r"'late' is missing from .*1.parquet"),
        ("okk", "Did you mean 'ok'"),
    ],
)
def test_a_bad_column_fails_at_the_first_batch_and_only_if_requested(tmp_path, column, message):
    write(tmp_path / "1.parquet", {"ok": [1], "clash": [1], "gone": [1]})
    write(tmp_path / "2.parquet", {"ok": [2], "clash": ["x"], "late": [1]})
    source = open_source(tmp_path)
    assert read(source, ["ok"]) == {"ok": [1, 2]}
    with refused(message):
        next(batches(source, Request((column,))))


def test_a_dotted_name_is_not_a_nested_field(tmp_path):
    path = write(tmp_path / "a.parquet", {"a": [{"b": "inner"}], "a.b": ["outer"]})
    assert read(path, ["a.b", "a"]) == {"a.b": ["outer"], "a": [{"b": "inner"}]}


def test_codes_give_way_to_text_when_a_dictionary_keeps_growing(tmp_path):
    rows = 300_000
    unique = pa.array(np.arange(rows)).cast(pa.string())
    table = pa.table({"unique": unique, "few": ["a", "b", None] * (rows // 3)})
    source = open_source(write(tmp_path / "a.parquet", table))
    found = list(batches(source, request_for(source)))
    assert all(pa.types.is_dictionary(batch["few"].type) for batch in found)
    assert found[-1]["unique"].type == pa.string()
    assert pa.Table.from_batches(batch.cast(table.schema) for batch in found).equals(table)
    plain = next(batches(source, Request(("few",))))
    assert plain["few"].type == pa.string()


def test_tiny_row_groups_share_a_portable_piece(tmp_path):
    source = open_source(write(tmp_path / "a.parquet", {"n": range(1000)}, row_group_size=10))
    (piece,) = source.parts[0].pieces(15)
    copy = pickle.loads(pickle.dumps(piece))
    assert piece.portable
    assert pa.Table.from_batches(copy.batches(Request(("n",))))["n"].to_pylist() == [
        *range(15, 1000)
    ]


def test_fingerprints_follow_content_and_partition(tmp_path):
    path = write(tmp_path / "a.parquet", {"n": [1, 2, 3, 9]})
    assert fingerprint(path) == fingerprint(shutil.copy(path, tmp_path / "copy.parquet"))
    assert fingerprint(path) != fingerprint(write(tmp_path / "b.parquet", {"n": [1, 3, 2, 9]}))
    twins = [write(tmp_path / f"day={day}" / "a.parquet", {"n": [1]}) for day in (1, 2)]
    assert fingerprint(twins[0], ["n"]) != fingerprint(twins[1], ["n"])


def test_damage_is_named(tmp_path):
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    path = write(tmp_path / "a.parquet", {"n": range(1000)}, **options)
    whole = path.read_bytes()
    source = open_source(path)
    path.write_bytes(whole[:-9])
    with refused("changed while"):
        read(source)
    with refused("a.parquet' as Parquet"):
        open_source(tmp_path)
    path.write_bytes(whole[:4000] + b"\xff" + whole[4001:])
    with refused("a.parquet.*checksum"):
        read(path)


def test_text_that_is_not_utf8(tmp_path):
    path = write(tmp_path / "a.parquet", {"city": pa.array([b"Z\xfcrich"]).view(pa.string())})
    with refused("'city' .* not UTF-8"):
        read(path)


def test_text_that_is_not_utf8_in_a_later_batch_of_the_same_size(tmp_path):
    values = pa.array([b"ok"] * 70_000 + [b"\xff\xfe"] + [b"ok"] * 70_000).view(pa.string())
    path = tmp_path / "a.parquet"
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    pq.write_table(pa.table({"city": values}), path, **options)
    with refused("'city' .* not UTF-8"):
        read(path)


def test_bad_sources_are_named(tmp_path):
    with refused("no rows"):
        open_source(tmp_path)
    path = write(tmp_path / "a.parquet", pa.table([[1], [2]], names=["n", "n"]))
    (tmp_path / "b.csv").write_text("n\n1\n")
    for target, options, message in [
        (path, {}, "more than one column named 'n'"),
        (path, {"table": "t"}, "table option is for a database"),
        (path, {"header": False}, "header option is for CSV"),
        (tmp_path, {}, "files of one format"),
        (tmp_path / "typo.parquet", {}, "no file or folder"),
        (tmp_path / "*.pq", {}, "No file matches"),
        ("", {}, "no file or folder"),
        (42, {}, "Cannot read a"),
    ]:
        with refused(message):
            open_source(target, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="counts handles in /proc")
def test_no_handle_stays_open(tmp_path):
    for number in range(20):
        write(tmp_path / f"{number}.parquet", {"n": [number, number]})
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    source = open_source(tmp_path)
    next(batches(source, Request(("n",), batch_rows=1)))
    assert count(source) == 40
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208


@pytest.mark.skipif(version("duckdb").startswith("1."), reason="DuckDB 1 imports pandas itself")
def test_heavy_libraries_are_not_imported(tmp_path):
    write(tmp_path / "in" / "k=1" / "a.parquet", {"n": ["x"]})
    script = """if True:
        import sys
        from tallytree.connectors import Request, open_sink, open_source
        source = open_source("in")
        request = Request(("n", "k"), frozenset("n"))
        sample = source.sample(request, 5)
        assert "duckdb" not in sys.modules
        for target, table in ("out.parquet", None), ("out.duckdb", "t"):
            with open_sink(target, sample.schema, table=table) as sink:
                sink.write(sample.to_batches()[0])
            list(open_source(target).parts[0].pieces()[0].batches(request))
        assert not {"pandas", "polars"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_every_file_of_the_parquet_test_suite(shared):
    paths = sorted((shared / "parquet-testing").rglob("*.parquet"))
    assert paths
    for path in paths:
        rows = pq.ParquetFile(path).read().num_rows
        source = open_source(path)
        request = request_for(source)
        assert sum(batch.num_rows for batch in batches(source, request)) == rows, path
        assert count(source) == source.rows == rows, path
        assert source.sample(request, 100).num_rows == min(rows, 100), path


def test_delta_encoded_text(shared):
    path = shared / "parquet-testing" / "delta_byte_array.parquet"
    assert read(path) == duckdb.read_parquet(str(path)).to_arrow_table().to_pydict()
