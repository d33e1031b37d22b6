import errno
import os
import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.csv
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

TABLE = customers(20_000)


@pytest.fixture(scope="module")
def unbroken():
    return tt.summarize(TABLE, **SMALL)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.tally"


def resume(source, out, **options):
    return tt.summarize(source, checkpoint=out, resume=True, **SMALL | options)


def in_files(folder):
    for number, (start, stop) in enumerate([(0, 4096), (4096, 4096), (4096, 9000), (9000, 20_000)]):
        write(folder / f"part-{number}.parquet", TABLE[start:stop], 1500)
    return folder


@pytest.mark.parametrize(
    ("name", "number"),
    [("a.parquet", "SIGKILL"), ("a.duckdb", "SIGKILL"), ("a.parquet", "SIGTERM")],
)
def test_a_killed_process_is_resumed(tmp_path, out, unbroken, name, number):
    # SIGKILL leaves only what the clock saved; SIGTERM has to save for itself.
    script = f"""if True:
        import signal, sys, tallytree as tt
        def progress(done, _):
            if done > 9000:
                signal.raise_signal(signal.{number})
        every = {0 if number == "SIGKILL" else 600}
        tt.summarize(sys.argv[1], checkpoint=sys.argv[2], checkpoint_every=every,
                     progress=progress, **{SMALL})
    """
    source = write(tmp_path / name, TABLE)
    ended = subprocess.run([sys.executable, "-c", script, source, out])
    assert ended.returncode == -getattr(signal, number)
    with refused("unfinished.* --resume"):
        tt.load(out)
    seen = []
    assert_same(resume(source, out, progress=lambda done, _: seen.append(done)), unbroken)
    assert seen[0] > 9000
    assert_same(tt.load(out), unbroken)
    assert set(tmp_path.iterdir()) == {source, out}


@pytest.mark.parametrize("kind", ["folder", "duckdb", "filter", "csv"])
def test_ctrl_c_again_and_again(tmp_path, out, unbroken, kind):
    options = {"query": "SELECT * FROM sales WHERE id >= 0"} if kind == "filter" else {}
    if kind == "folder":
        source = in_files(tmp_path / "in")
    elif kind == "csv":
        pyarrow.csv.write_csv(TABLE, source := tmp_path / "a.csv")
    else:
        source = write(tmp_path / "a.duckdb", TABLE)
    for rows in (1, 4096, 5000, 15_000) if kind == "folder" else (5000,):
        interrupt(resume, source, out, after=rows, **options)
        with refused("unfinished"):
            tt.load(out)
    resumed = resume(source, out, threads=1, **options)
    assert_same(resumed, unbroken)
    assert_holds(resumed, TABLE)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_ctrl_c_does_not_wait(tmp_path, out):
    def twice(*_):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        resume(write(tmp_path / "a.parquet", TABLE), out, progress=twice)
    assert not out.exists()


def test_resume_leaves_a_finished_file_alone(tmp_path, out):
    folder = in_files(tmp_path / "in")
    resume(folder, out)
    before = out.stat()
    assert resume(folder, out).n_rows == len(TABLE)
    assert (out.stat().st_ino, out.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    write(folder / "part-9.parquet", customers(500, 1))
    with refused("has rows that it lacks.*`append`"):
        resume(folder, out)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE sales SET c0 = 'other' WHERE id = 17",
        "DELETE FROM sales WHERE id = 19000",
        "CREATE OR REPLACE TABLE sales AS FROM sales ORDER BY id DESC",
    ],
)
def test_a_changed_table_is_not_resumed(tmp_path, out, change):
    source = write(tmp_path / "a.duckdb", TABLE)
    interrupt(resume, source, out, after=5000)
    execute(source, change)
    with refused("changed.* without --resume"):
        resume(source, out)


def test_changed_files_or_options_are_not_resumed(tmp_path, out):
    folder = in_files(tmp_path / "in")
    interrupt(resume, folder, out, after=5000)
    saved = out.read_bytes()
    for options in {"max_leaves": 65}, {"exclude": ["id", "truth", "c0"]}:
        with refused("other columns or settings"):
            resume(folder, out, **options)
    write(folder / "part-0.parquet", customers(4096, 1))
    with refused("changed"):
        resume(folder, out)
    (folder / "part-0.parquet").unlink()
    with refused("changed"):
        resume(folder, out)
    assert out.read_bytes() == saved


def test_files_that_came_meanwhile_are_read_too(tmp_path, out):
    folder, more = in_files(tmp_path / "in"), customers(3000, 1)
    interrupt(resume, folder, out, after=5000)
    write(folder / "part-9.parquet", more)
    assert_holds(resume(folder, out), pa.concat_tables([TABLE, more]))


@pytest.mark.parametrize(
    "query", ["SELECT DISTINCT * FROM sales", "SELECT * FROM sales ORDER BY c0"]
)
def test_a_query_of_no_fixed_order_starts_again(tmp_path, out, query, caplog):
    source = write(tmp_path / "a.duckdb", TABLE)
    interrupt(resume, source, out, after=5000, query=query, checkpoint_every=0)
    assert not out.exists() and "Saved no checkpoint" in caplog.text
    assert_holds(resume(source, out, query=query), TABLE)


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, out, unbroken, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "full")

    source = write(tmp_path / "a.parquet", TABLE)
    interrupt(resume, source, out, after=5000)
    saved = out.read_bytes()
    with monkeypatch.context() as patch, refused("No space left"):
        patch.setattr(os, "fsync", full)
        resume(source, out)
    assert out.read_bytes() == saved and set(tmp_path.iterdir()) == {source, out}
    assert_same(resume(source, out), unbroken)


def test_outputs_that_cannot_be_written_are_found_before_the_scan(tmp_path, out):
    source, seen = write(tmp_path / "a.parquet", TABLE), []
    options = {"progress": lambda done, _: seen.append(done), **SMALL}
    with locked(out), refused("Another run"):
        tt.summarize(source, checkpoint=out, **options)
    for path, message in (tmp_path / "no" / "out", "does not exist"), (source, "also an input"):
        with refused(message):
            tt.summarize(source, checkpoint=path, **options)
    assert not seen


def test_a_folder_without_permission(tmp_path, out, unbroken):
    unbroken.save(out)
    saved, user = out.read_bytes(), os.geteuid()
    tmp_path.chmod(0o555)
    os.seteuid(user or 65534)  # Nothing is forbidden to root, so it stands down.
    try:
        with refused("Permission denied"):
            tt.summarize(TABLE, checkpoint=out, **SMALL)
    finally:
        os.seteuid(user)
        tmp_path.chmod(0o755)
    assert out.read_bytes() == saved
