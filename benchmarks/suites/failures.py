"""Commands killed at random moments and resumed, and each of their writes failed in turn."""

import errno
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from itertools import count
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import tallytree as tt
from benchmarks import page
from benchmarks.bench import Bench
from benchmarks.servers import running_postgres
from benchmarks.tables import Planted
from tallytree.cli.main import execute
from tallytree.pipeline import OUTPUTS

OLD, NEW = Planted("mixed", 20_000, 1), Planted("mixed", 60_000, 2)
TABLES = (OLD, NEW)
KILLS = {"summarize": 45, "append": 45, "run": 25, "assign": 40}
"""For each of four sources; `assign` only from PostgreSQL into itself. That makes 500."""

_SMALL = ["--exclude", "truth", "--max-leaves", "256"]
_SUMMARIZE = ["summarize", "-o", "summary.tally", *_SMALL]
_RUN = ["run", "-o", ".", "-k", "6", *_SMALL]


class _Source(NamedTuple):
    """The arguments that read the old rows, the new rows, and what an append adds."""

    old: list[str]
    new: list[str]
    later: list[str]


def run(bench: Bench) -> Iterator[str]:
    paths = [bench.path(table) for table in TABLES]
    old, new = (_plain(path) for path in paths)
    lines = []
    with tempfile.TemporaryDirectory() as folder, running_postgres() as address:
        # Here, so that the forked processes find the kernels loaded.
        with chdir(folder), redirect_stdout(None):
            assert execute([*_RUN, str(paths[0])]) == 0
        for kind, source in _sources(old, new, paths, Path(folder), address).items():
            trials = {
                "summarize": ([*_SUMMARIZE, *source.old], [*_SUMMARIZE, *source.new], [new]),
                "append": (
                    [*_SUMMARIZE, *source.old],
                    ["append", "summary.tally", *source.later],
                    [old, new],
                ),
                "run": ([*_RUN, *source.old], [*_RUN, *source.new], [new]),
            }
            for name, (first, second, tables) in trials.items():
                second += ["--overwrite"] * (name != "append")
                kills, truth = ceil(KILLS[name] * bench.scale), pa.concat_tables(tables)
                lines.append((kind, name, *_trial(first, second, truth, kills, kind == "Parquet")))
        kills = ceil(KILLS["assign"] * bench.scale)
        wrong = _kill_assigning(f"{folder}/segments.model", address, len(old), new, kills)
        lines.append(("PostgreSQL", "assign", kills, wrong, 0, 0))
    bench.failures += [f"failures: {line}" for line in lines if line[3] or line[5]]
    header = "source", "command", "kills", "wrong after them", "failed writes", "wrong after them"
    totals = [sum(column) for column in [*zip(*lines, strict=True)][2:]]
    yield page.table(header, [*lines, ("all", "", *totals)])


def _plain(path: Path) -> pa.Table:
    table = pq.read_table(path, use_threads=False)
    return table.cast(
        pa.schema((c.name, getattr(c.type, "value_type", c.type)) for c in table.schema)
    )


def _sources(
    old: pa.Table, new: pa.Table, paths: list[Path], folder: Path, address: str
) -> dict[str, _Source]:
    def write() -> int:
        from deltalake import write_deltalake

        for name, table in ("old", old), ("new", new):
            pyarrow.csv.write_csv(table, folder / f"{name}.csv")
            write_deltalake(folder / "grown", table, mode="append")
        write_deltalake(folder / "new", new)
        both = pa.concat_tables([old, new])
        with _cursor(address) as cursor:
            cursor.adbc_ingest("sales", both.append_column("id", [np.arange(len(both))]))
            cursor.execute("ALTER TABLE sales ADD PRIMARY KEY (id)")
        return 0

    # deltalake cannot be used in a child of a process that has used it.
    assert _forked(write) == 0
    early, late = (
        [address, "--table", "sales", "--where", f"id {sign} {len(old)}"] for sign in ("<", ">=")
    )
    grown, csv = str(folder / "grown"), [str(folder / "new.csv")]
    return {
        "Parquet": _Source([str(paths[0])], [str(paths[1])], [str(paths[1])]),
        "CSV": _Source([str(folder / "old.csv")], csv, csv),
        "Delta": _Source([grown, "--version", "0"], [str(folder / "new")], [grown]),
        "PostgreSQL": _Source(early, late, late),
    }


@contextmanager
def _cursor(address: str) -> Iterator[Any]:
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(address, autocommit=True) as connection, connection.cursor() as cursor:
        yield cursor


def _kill_assigning(model: str, address: str, start: int, new: pa.Table, kills: int) -> int:
    """How often the table of labels was then neither the old nor the new, or stayed locked."""
    assign = ["assign", model, address, "--table", "sales", "-o", address, "--keep", "id"]
    assign += ["--output-table", "labels", "--overwrite", "--where"]
    first, second = [*assign, f"id < {start}"], [*assign, f"id >= {start}"]

    def labels() -> list[int]:
        with _cursor(address) as cursor:
            cursor.execute("SELECT cluster FROM labels ORDER BY id")
            return list(cursor.fetch_arrow_table()[0].to_pylist())

    loaded = tt.load(model)
    assert isinstance(loaded, tt.Model) and _forked(first) == 0
    before, after, began = labels(), loaded.predict(new).tolist(), time.perf_counter()
    assert _forked(second) == 0 and labels() == after
    seconds = time.perf_counter() - began
    rng, killed, wrong = np.random.default_rng(0), 0, 0
    while killed < kills:
        wrong += _forked(first) != 0 or labels() != before
        if _forked(second, rng.uniform(0, seconds)) == -signal.SIGKILL:
            killed, wrong = killed + 1, wrong + (labels() not in (before, after))
    return wrong


def _trial(
    first: list[str], second: list[str], truth: pa.Table, kills: int, fail_writes: bool
) -> tuple[int, int, int, int]:
    second = [*second, "--checkpoint-every", "0"]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        Path("start").mkdir()
        with chdir("start"):
            assert _forked(first) == 0
            before = _contents()

        def afresh() -> "chdir[Path]":
            shutil.rmtree("work", ignore_errors=True)
            return chdir(shutil.copytree(Path("start"), Path("work")))

        with afresh():
            start = time.perf_counter()
            assert _forked(second) == 0
            seconds, after = time.perf_counter() - start, _contents()
            _check_totals(truth)

        def resumes() -> bool:
            """What is left is all old or all new, and the same command then finishes the work."""
            unfinished = [before[:1]] * (second[0] == "append")  # It is there, and refuses to load.
            whole = _contents() in (before, after, *unfinished)
            again = [*second, "--resume"]
            # With no checkpoint yet, the old summary is refused as one of other data.
            return whole and (_forked(again) == 0 or _forked(second) == 0) and _contents() == after

        rng, killed, wrong = np.random.default_rng(0), 0, 0
        while killed < kills:
            with afresh():
                if _forked(second, rng.uniform(0, seconds)) == -signal.SIGKILL:
                    killed, wrong = killed + 1, wrong + (not resumes())
        if not fail_writes:
            return killed, wrong, 0, 0
        failed = 0
        for nth in count():
            with (
                afresh(),
                mock.patch("os.replace", _failing(os.replace, nth)),
                mock.patch("os.rename", _failing(os.rename, nth)),
            ):
                if _forked(second) == 0:
                    return killed, wrong, nth, failed
                failed += _contents() != before and second[0] != "append"
            with chdir("work"):
                failed += not resumes()
    raise AssertionError


def _check_totals(truth: pa.Table) -> None:
    """The unbroken run, with which all others are compared, holds each row once."""
    summary = tt.load(OUTPUTS[0])
    assert isinstance(summary, tt.Summary) and summary.n_rows == len(truth)
    counts = {pair["values"]: pair["counts"] for pair in truth["c0"].value_counts().to_pylist()}
    assert summary.value_counts("c0") == counts


def _failing(rename: Callable[..., None], nth: int) -> Callable[..., None]:
    """Every file is written under another name, and then renamed."""

    def flaky(*paths: Path) -> None:
        _RENAMES.append(paths)
        if len(_RENAMES) == nth + 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        rename(*paths)

    return flaky


_RENAMES: list[object] = []
"""Only forked processes add to it."""


def _forked(command: list[str] | Callable[[], int], kill_after: float | None = None) -> int:
    if not (child := os.fork()):
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        try:
            os._exit(command() if callable(command) else execute(command))
        finally:
            os._exit(1)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _contents() -> list[object]:
    found: list[object] = [[name for name in OUTPUTS if Path(name).exists()]]
    with suppress(tt.TallytreeError, OSError):
        summary = tt.load(OUTPUTS[0])
        assert isinstance(summary, tt.Summary)
        found.append(summary.leaves(spread=True))
        found += [Path(name).read_bytes() for name in OUTPUTS[1:3]]
        found.append(pq.read_table(OUTPUTS[3], use_threads=False))
    return found
