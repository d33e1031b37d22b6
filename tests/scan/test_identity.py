"""A summary knows its inputs by what they are, however they are named or stored."""

import os
import shutil

import numpy as np
import polars
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pytest
from long_runs import SMALL, assert_holds, customers, execute, interrupt, refused, write
from made_up import in_batches

import tallytree as tt
from tallytree.cli.main import execute as command

GROWN = customers(1100)
FIRST, OTHER = GROWN[:1000], customers(500, 1, 2000)


def test_a_folder_rewritten_under_new_names(tmp_path):
    old = write(tmp_path / "t" / "a.parquet", FIRST)
    summary = tt.summarize(old.parent, **SMALL)
    old.unlink()
    new = write(tmp_path / "t" / "b.parquet", GROWN.take(np.arange(1100)[::-1]))
    for source in old.parent, f"{old.parent}/*.parquet":
        with refused("has gone.*summarize anew.*by name"):
            summary.update(source)
    assert_holds(summary.update(write(new, OTHER)), pa.concat_tables([FIRST, OTHER]))


def test_files_that_were_renamed_or_rotated_are_no_rewrite(tmp_path):
    today = write(tmp_path / "t" / "today.parquet", FIRST)
    summary = tt.summarize(today.parent, **SMALL)
    today.rename(today.with_name("monday.parquet"))
    write(today, OTHER)
    assert_holds(summary.update(today.parent), pa.concat_tables([FIRST, OTHER]))
    assert summary.update(today.parent).n_rows == 1500


def test_a_grown_file_through_a_link_a_copy_or_another_format(tmp_path):
    (tmp_path / "t").mkdir()
    pyarrow.csv.write_csv(FIRST, tmp_path / "t" / "a.csv")
    summary = tt.summarize(tmp_path / "t" / "a.csv", **SMALL)
    pyarrow.csv.write_csv(GROWN, tmp_path / "t" / "a.csv")
    (tmp_path / "link").symlink_to(tmp_path / "t")
    copy = shutil.copy(tmp_path / "t" / "a.csv", tmp_path / "copy.csv")
    for source in tmp_path / "link" / "a.csv", copy, write(tmp_path / "a.parquet", GROWN):
        with refused("has changed.*--watermark"):
            summary.update(source)


def test_a_grown_table_through_a_copy_or_a_query(tmp_path):
    summary = tt.summarize(database := write(tmp_path / "a.duckdb", FIRST), **SMALL)
    execute(database, "INSERT INTO sales FROM sales LIMIT 100")
    with refused("same rows"):
        summary.update(shutil.copy(database, tmp_path / "b.duckdb"))
    with refused("same rows"):
        summary.update(database, query="select * from sales")


def test_copies_in_one_append_and_a_dataset_added_again(tmp_path):
    february = write(tmp_path / "feb.parquet", OTHER)
    copy = shutil.copy(february, tmp_path / "copy.parquet")
    assert tt.summarize(FIRST, **SMALL).update([february, copy]).n_rows == 1500
    summary = tt.summarize(pyarrow.dataset.dataset(february), **SMALL)
    assert summary.update(pyarrow.dataset.dataset(copy)).n_rows == 500


def test_an_edit_anywhere_in_a_large_file_is_noticed(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"a,b\n" + b"aaaaaaaaaaaaaaa,x\nb,y\n" * 400_000)
    summary, before = tt.summarize(path), path.stat()
    with path.open("r+b") as file:
        file.seek(4 + 22 * 4500)
        file.write(b"c")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with refused("has changed"):
        summary.update(path)


def test_a_change_of_case_under_a_collation_is_noticed(tmp_path):
    database = tmp_path / "a.duckdb"
    execute(
        database, "CREATE TABLE t (a VARCHAR COLLATE NOCASE); INSERT INTO t VALUES ('x'), ('y')"
    )
    summary = tt.summarize(database)
    execute(database, "UPDATE t SET a = upper(a)")
    with refused("has changed"):
        summary.update(database)


def test_a_finished_run_does_not_resume_without_one_of_its_files(tmp_path):
    files = [write(tmp_path / "t" / f"{n}.parquet", t) for n, t in enumerate([FIRST, OTHER])]
    options = {"checkpoint": tmp_path / "s.tally", "resume": True, **SMALL}
    tt.summarize(tmp_path / "t", **options)
    files[1].unlink()
    with refused("finished, but holds .*1.parquet"):
        tt.summarize(tmp_path / "t", **options)


def test_a_stream_gives_all_its_rows_or_an_error(tmp_path):
    table = customers(90_000)
    frames = polars.from_arrow(table).lazy().collect_batches(chunk_size=5000)
    for stream in in_batches(table, [5000]), frames:
        tt.inspect(stream)
        summary = tt.summarize(stream, **SMALL)
        assert_holds(summary, table)
        with refused("used up"):
            summary.cluster(2, starts=1).assign(stream, tmp_path / "labels.parquet")


def test_our_outputs_are_never_input(tmp_path):
    data = write(tmp_path / "data" / "a.parquet", FIRST).parent
    assert command(["run", str(data), "-o", str(data / "out"), "-k", "2"]) == 0
    tt.load(data / "out" / "segments.model").assign(data, data / "more.parquet")
    write(data / "b.parquet", OTHER)
    assert tt.append(data / "out" / "summary.tally", data).n_rows == 1500


def test_a_column_keeps_its_reading(tmp_path):
    (january := tmp_path / "1.csv").write_text("a\tamount\nx\t5.123,50\ny\t0,50\n")
    (february := tmp_path / "2.csv").write_text("a\tamount\nx\t5.123\ny\t1.000\n")
    tt.summarize(january, checkpoint=tmp_path / "s.tally")
    assert tt.append(tmp_path / "s.tally", february).moments("amount").mean == 11_247 / 4


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([True, False], [0, 2]),
        ([0.5, 1.5], [True, False]),
        (["01", "02"], [1, 2]),
        (["yes", "no"], [True, False]),
        ([1, 2], ["01", "1"]),
    ],
)
def test_a_column_whose_type_has_changed_is_refused_by_name(before, after):
    roles = {} if isinstance(before[0], float) else {"categorical": "v"}
    summary = tt.summarize(pa.table({"v": before * 60}), **roles)
    for action in summary.update, summary.cluster(1).predict:
        with refused("Column 'v'"):
            action(pa.table({"v": after}))


def test_a_change_of_type_that_keeps_the_values():
    summary = tt.summarize(pa.table({"flag": [True, False], "year": ["2024", "2025"]}))
    summary.update(pa.table({"flag": [1, 1], "year": [2024, 2024]}))
    assert summary.value_counts("flag") == {True: 3, False: 1}
    assert summary.value_counts("year") == {"2024": 3, "2025": 1}


def test_a_summary_is_replaced_only_by_a_whole_one(tmp_path):
    path, large = tmp_path / "s.tally", write(tmp_path / "a.parquet", customers(9000, 2))
    tt.summarize(FIRST, checkpoint=path, **SMALL)
    interrupt(tt.summarize, large, checkpoint=path, after=4000, **SMALL)
    assert_holds(tt.load(path), FIRST)
    seen = []
    tt.summarize(large, checkpoint=path, resume=True, progress=lambda n, _: seen.append(n), **SMALL)
    assert seen[0] > 4000 and tt.load(path).n_rows == 9000
    assert {entry.name for entry in tmp_path.iterdir()} == {"s.tally", "a.parquet"}


def test_summaries_of_sorted_days_merge_to_the_scale_of_one_pass():
    x = np.sort(np.random.default_rng(0).normal(size=(60, 200)))
    merged = tt.merge(tt.summarize(pa.table({"x": day}), max_leaves=16) for day in x)
    assert merged._state.builder.scale.spread[0] == pytest.approx(1, abs=0.06)
