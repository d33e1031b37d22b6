import shutil

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from long_runs import (
    SMALL,
    assert_holds,
    assert_same,
    customers,
    execute,
    interrupt,
    refused,
    write,
)

import tallytree as tt
from tallytree.runtime.atomic import locked

FIRST, SECOND = customers(5003), customers(9001, 1, 5003)
BOTH = pa.concat_tables([FIRST, SECOND])


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "in" / "1.parquet", FIRST).parent


@pytest.fixture
def saved(tmp_path, folder):
    tt.summarize(folder, checkpoint=tmp_path / "out.tally", **SMALL)
    return tmp_path / "out.tally"


def test_a_grown_folder_is_counted_once(folder, saved):
    write(folder / "2.parquet", SECOND)
    seen = []
    updated = tt.load(saved).update(folder)
    tt.append(saved, folder, progress=lambda done, _: seen.append(done))
    assert seen[-1] == len(SECOND)
    assert_holds(tt.load(saved), BOTH)
    assert_same(tt.load(saved), updated)


def test_the_same_data_is_not_counted_twice(tmp_path, folder, saved, caplog):
    before = saved.read_bytes()
    copy = shutil.copy(folder / "1.parquet", tmp_path / "copy.parquet")
    for source in folder, folder / "1.parquet", copy:
        assert tt.append(saved, source).n_rows == len(FIRST)
    assert saved.read_bytes() == before and caplog.text.count("Skipped 1 of 1") == 3
    database = write(tmp_path / "a.duckdb", SECOND)
    for options in {}, {"table": "sales"}, {"query": "FROM sales"}:
        assert_holds(tt.append(saved, database, **options), BOTH)


def test_a_rewritten_file_or_changed_table_is_refused(tmp_path, folder, saved):
    database = write(tmp_path / "a.duckdb", SECOND)
    tt.append(saved, database)
    before = saved.read_bytes()
    write(folder / "1.parquet", BOTH)
    execute(database, "INSERT INTO sales FROM sales LIMIT 1")
    for source in folder, database:
        with refused("has changed.*Summarize anew"):
            tt.append(saved, source)
    assert saved.read_bytes() == before


@pytest.mark.parametrize("resume", [True, False])
def test_an_interrupted_append(folder, saved, resume):
    write(folder / "2.parquet", SECOND)
    unbroken = tt.load(saved).update(folder)
    interrupt(tt.append, saved, folder, after=4000)
    with refused("unfinished.*`append` with --resume"):
        tt.load(saved)
    with refused("unfinished.*`append` with --resume"):
        tt.summarize(folder, checkpoint=saved, resume=True, **SMALL)
    seen = []
    grown = tt.append(saved, folder, resume=resume, progress=lambda done, _: seen.append(done))
    assert (seen[0] > 4000) == resume
    assert_same(grown, unbroken)


def test_an_unfinished_summary_takes_no_append(tmp_path, folder):
    path = tmp_path / "half.tally"
    interrupt(tt.summarize, folder, checkpoint=path, after=1000, **SMALL)
    with refused("unfinished.*`summarize` with --resume"):
        tt.append(path, SECOND, resume=True)


def test_a_failed_append_leaves_the_summary_as_it_was(folder, saved):
    write(folder / "2.parquet", SECOND)
    last = write(folder / "3.parquet", customers(900, 2))
    last.write_bytes(last.read_bytes()[:9000] + bytes(20_000) + last.read_bytes()[29_000:])
    summary = tt.load(saved)
    with refused("3.parquet"):
        summary.update(folder)
    with refused("3.parquet"):
        tt.append(saved, folder, checkpoint_every=0)
    with refused("no column 'c1'"):
        tt.append(saved, SECOND.drop_columns("c1"))
    with locked(saved), refused("Another run"):
        tt.append(saved, SECOND)
    assert_holds(summary, FIRST)
    assert_holds(tt.load(saved), FIRST)


def test_merge_joins_other_dictionaries_scales_and_column_orders():
    other = SECOND.set_column(1, "c0", pc.utf8_upper(SECOND["c0"]))
    other = other.set_column(4, "x1", pc.multiply(other["x1"], 50))
    parts = [FIRST, other.select(other.column_names[::-1])]
    merged = tt.merge(tt.summarize(part, memory="1MB", **SMALL) for part in parts)
    assert_holds(merged, pa.concat_tables([FIRST, other]))
    assert merged.nbytes <= 10**6 and merged.n_leaves <= SMALL["max_leaves"]


def test_merge_refuses_other_columns_and_the_same_input(folder, saved):
    summary, in_memory = tt.load(saved), tt.summarize(SECOND, **SMALL)
    with refused("differ in the columns 'c1'"):
        tt.merge([summary, tt.summarize(SECOND.drop_columns("c1"), **SMALL)])
    write(folder / "2.parquet", SECOND)
    for pair in (summary, tt.summarize(folder, **SMALL)), (in_memory, in_memory):
        with refused("count twice"):
            tt.merge(pair)
    merged = tt.merge([summary, tt.summarize(folder / "2.parquet", **SMALL)])
    assert_holds(merged.update(folder), BOTH)
