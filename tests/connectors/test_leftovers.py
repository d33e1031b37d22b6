"""What other programs and other machines leave behind."""

import os
import pickle
import subprocess
import sys

import duckdb
import pyarrow as pa
from long_runs import customers, execute, write

import tallytree as tt
from tallytree.connectors import Request, open_source

_CRASH = """import duckdb, os, sys
connection = duckdb.connect(sys.argv[1])
connection.execute("CREATE TABLE t (id BIGINT PRIMARY KEY, a VARCHAR); CHECKPOINT")
connection.execute("INSERT INTO t SELECT i, 'v' || i % 3 FROM range(50_000) r(i)")
os._exit(0)"""


def crashed(path):
    subprocess.run([sys.executable, "-c", _CRASH, path], check=True)
    assert path.with_name(f"{path.name}.wal").stat().st_size > 500_000
    return path


def test_a_database_with_a_long_log_and_a_primary_key(tmp_path):
    assert tt.summarize(crashed(tmp_path / "a.duckdb")).n_rows == 50_000


def test_the_log_of_a_deleted_database_does_not_spoil_a_new_one(tmp_path):
    (out := crashed(tmp_path / "out.duckdb")).unlink()
    table = pa.table({"a": ["x", "y"]})
    tt.summarize(table).cluster(2).assign(table, out, output_table="labels")
    assert execute(out, "SELECT count(*) FROM labels") == [(2,)]
    with duckdb.connect(out) as connection:
        assert connection.sql("SHOW TABLES").fetchall() == [("labels",)]


def test_a_worker_that_sees_coarser_times(tmp_path):
    path = write(tmp_path / "a.parquet", customers(100))
    with open_source(path) as source:
        job = pickle.dumps((source.parts[0].pieces()[0], Request(("c0",))))
    os.utime(path, (0, int(path.stat().st_mtime)))
    script = (
        "import pickle, sys; p, r = pickle.load(sys.stdin.buffer); print(len(next(p.batches(r))))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=job) == b"100\n"
