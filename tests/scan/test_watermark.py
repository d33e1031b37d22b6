from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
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
from made_up import in_batches

import tallytree as tt
from tallytree.cli.main import execute as command

MINUTES = np.arange(12_000) // 7
MARKS = {
    "whole numbers": MINUTES,
    "timestamps": np.datetime64("2026-01-01T00:00:00") + 60 * MINUTES,
    "dates": np.datetime64("2020-01-01") + MINUTES,
    "text": np.char.zfill(MINUTES.astype(str), 6),
}
TABLE = customers(12_000).append_column("loaded", pa.array(MINUTES))


@pytest.mark.parametrize("name", ["t.parquet", "t.duckdb"])
@pytest.mark.parametrize("kind", MARKS)
def test_only_the_rows_above_the_mark_are_added(tmp_path, name, kind):
    table, path = TABLE.set_column(7, "loaded", pa.array(MARKS[kind])), tmp_path / name
    saved = tmp_path / "s.tally"
    tt.summarize(write(path, table[:7000], 1000), watermark="loaded", checkpoint=saved, **SMALL)
    for rows in 7000, 9100, 12_000:
        path.unlink()
        shuffled = table[:rows].take(np.random.default_rng(rows).permutation(rows))
        assert_holds(tt.append(saved, write(path, shuffled, 1000)), table[:rows])
    assert "loaded" not in tt.load(saved).columns


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO sales FROM sales WHERE loaded = 999 LIMIT 1",
        "DELETE FROM sales WHERE id = 5",
        "UPDATE sales SET loaded = 3 WHERE id = 700",
    ],
)
def test_late_rows_are_noticed_and_the_cure_works(tmp_path, change):
    summary = tt.summarize(TABLE[:7000], watermark="loaded", **SMALL)
    execute(database := write(tmp_path / "t.duckdb", TABLE), change)
    with refused("at or below '999'.*came late"):
        summary.update(database)
    assert_holds(summary.update(database, assume_new=True), TABLE)


def test_an_append_above_the_mark_resumes_and_goes_to_workers(tmp_path):
    saved, path = tmp_path / "s.tally", write(tmp_path / "t.parquet", TABLE, 1000)
    tt.summarize(TABLE[:700], watermark="loaded", checkpoint=saved, **SMALL)
    unbroken = tt.load(saved).update(path)
    with ThreadPoolExecutor(2) as executor:
        assert_holds(tt.load(saved).update(path, executor=executor), TABLE)
    interrupt(tt.append, saved, path, after=3500)
    assert command(["append", str(saved), str(path), "--resume"]) == 0
    assert_same(tt.load(saved), unbroken)
    assert tt.load(saved).info()["watermark"] == {"loaded": "1714"}


def test_what_cannot_have_a_watermark():
    with refused("missing in some rows"):
        tt.summarize(pa.table({"a": ["x", "y"], "t": [1, None]}), watermark="t")
    with refused("stream"):
        tt.summarize(in_batches(TABLE, [5000]), watermark="loaded")
    with refused("cannot be merged"):
        tt.merge([tt.summarize(TABLE[:700], watermark="loaded", **SMALL)])
