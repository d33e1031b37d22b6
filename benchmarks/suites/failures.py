"""Commands killed at random moments and resumed, and each of their writes failed in turn."""

import errno
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stdout, suppress
from itertools import count
from math import ceil
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq

import tallytree as tt
from benchmarks import page
from benchmarks.bench import Bench
from benchmarks.tables import Planted
from tallytree.cli.main import execute
from tallytree.pipeline import OUTPUTS

OLD, NEW = Planted("mixed", 20_000, 1), Planted("mixed", 60_000, 2)
TABLES = (OLD, NEW)
KILLS = {"summarize": 80, "append": 80, "run": 40}
_SMALL = ["--exclude", "truth", "--max-leaves", "256"]


def run(bench: Bench) -> Iterator[str]:
    old, new = (str(bench.path(table)) for table in TABLES)
    summarize, whole = (
        ["summarize", "-o", "summary.tally", *_SMALL],
        ["run", "-o", ".", "-k", "6", *_SMALL],
    )
    commands = {
        "summarize": ([*summarize, old], [*summarize, new, "--overwrite"]),
        "append": ([*summarize, old], ["append", "summary.tally", new]),
        "run": ([*whole, old], [*whole, new, "--overwrite"]),
    }
    lines = [
        (name, *_trial(*pair, ceil(KILLS[name] * bench.scale))) for name, pair in commands.items()
    ]
    bench.failures += [f"failures: {line}" for line in lines if line[2] or line[4]]
    yield page.table(
        ("command", "kills", "wrong after them", "failed writes", "wrong after them"), lines
    )


def _trial(first: list[str], second: list[str], kills: int) -> tuple[int, int, int, int]:
    second = [*second, "--checkpoint-every", "0"]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        Path("start").mkdir()
        # Here, so that the forked processes find the kernels loaded.
        with chdir("start"), redirect_stdout(None):
            assert execute(first) == 0
            before = _contents()

        def afresh() -> "chdir[Path]":
            shutil.rmtree("work", ignore_errors=True)
            return chdir(shutil.copytree(Path("start"), Path("work")))

        with afresh():
            start = time.perf_counter()
            assert _forked(second) == 0
            seconds, after = time.perf_counter() - start, _contents()

        def resumes() -> bool:
            """What is left is all old or all new, and the same command then finishes the work."""
            whole = _contents() in (before, after) or second[0] == "append"
            again = [*second, "--resume"]
            # With no checkpoint yet, the old summary is refused as one of other data.
            return whole and (_forked(again) == 0 or _forked(second) == 0) and _contents() == after

        rng, killed, wrong = np.random.default_rng(0), 0, 0
        while killed < kills:
            with afresh():
                if _forked(second, rng.uniform(0, seconds)) == -signal.SIGKILL:
                    killed, wrong = killed + 1, wrong + (not resumes())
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


def _forked(command: list[str], kill_after: float | None = None) -> int:
    if not (child := os.fork()):
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        os._exit(execute(command))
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
