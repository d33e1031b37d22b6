"""Summarizing, clustering and labelling the warehouse table, beside merely reading it."""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import page
from benchmarks.bench import ROOT, Bench, in_turns
from benchmarks.contenders import ours, readers
from benchmarks.tables import WAREHOUSE, Public

STORED = replace(WAREHOUSE, layout="duckdb")
MUSHROOM = Public("mushroom")
TABLES = (WAREHOUSE, STORED, MUSHROOM)

MAIN_JOB = """import os, sys, benchmarks.worker
benchmarks.worker.hide_pandas()
import tallytree as tt
tt.summarize(sys.argv[1], exclude="truth").cluster(2, "kmodes").predict(sys.argv[1])
os._exit(0)"""


def run(bench: Bench) -> Iterator[str]:
    model = bench.work / "speed.model"
    floor, streamed, whole, summarize, alone, label = in_turns(
        5,
        partial(bench.measure, readers.stream, WAREHOUSE, codes=True),
        partial(bench.measure, readers.stream, WAREHOUSE),
        partial(bench.measure, readers.read_whole, WAREHOUSE),
        partial(bench.measure, ours.summarize, WAREHOUSE, save_model=model),
        partial(bench.measure, ours.summarize, WAREHOUSE, threads=1),
        partial(bench.measure, ours.label, WAREHOUSE, model=model),
    )
    drained = bench.measure(readers.drain_duckdb, STORED)
    stored = bench.measure(ours.summarize, STORED)
    given, chosen = bench.series(ours.search, [(WAREHOUSE, {"k": k}) for k in (12, None)])
    rows = {
        "pyarrow streams dictionary codes (the floor)": floor,
        "pyarrow streams plain strings": streamed,
        "pyarrow reads plain strings into one table": whole,
        "tallytree summarizes": summarize,
        "tallytree summarizes on one thread": alone,
        "tallytree labels, k = 12": label,
        "tallytree clusters the summary, k = 12": given,
        "tallytree clusters the summary, choosing k": chosen,
        "DuckDB streams VARCHAR columns as Arrow": drained,
        "tallytree summarizes from DuckDB": stored,
    }
    yield f"`warehouse`, {bench.rows(WAREHOUSE.rows):,} rows of 24 text columns."
    yield page.table(
        ("work", "seconds", "÷ floor", "÷ summarizing", "peak MB", "runs"),
        (
            (
                what,
                r.seconds,
                r.seconds / floor.seconds,
                r.seconds / summarize.seconds,
                r.peak_mb,
                r.runs,
            )
            for what, r in rows.items()
        ),
    )
    times = {what: result.seconds for what, result in rows.items()}
    yield page.bars(bench.docs, "speed", "seconds", {"The warehouse table": times})

    helping, compiling, mushroom = _start_up(bench)
    ours_s = summarize.seconds
    yield page.figures(
        ("summarizing ÷ reading plain strings into a table", ours_s / whole.seconds),
        ("summarizing ÷ streaming plain strings", ours_s / streamed.seconds),
        ("summarizing ÷ the floor", ours_s / floor.seconds),
        ("from DuckDB, summarizing ÷ streaming", stored.seconds / drained.seconds),
        ("one thread ÷ two threads", alone.seconds / ours_s),
        ("labelling ÷ summarizing", label.seconds / ours_s),
        ("clustering for one k, seconds", given.seconds),
        ("clustering and choosing k, seconds", chosen.seconds),
        ("`tallytree --help`, seconds", helping),
        ("mushroom, from starting Python to labels, seconds", mushroom),
        ("compiling for that job on first use, seconds", compiling),
    )
    yield "Where summarizing on one thread spends its time, under cProfile:"
    yield _profile(bench)


def _start_up(bench: Bench) -> tuple[float, float, float]:
    helping = bench.whole_process([Path(sys.executable).with_name("tallytree"), "--help"], 5)
    job = [sys.executable, "-c", MAIN_JOB, bench.path(MUSHROOM)]
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (bench.whole_process(job, n, NUMBA_CACHE_DIR=cache) for n in (1, 5))
    return helping, cold - warm, warm


def _profile(bench: Bench) -> str:
    profiled = bench.measure(ours.profile, WAREHOUSE, 1)
    seconds: Counter[str] = Counter(profiled.facts.get("by_file", {}))
    total = sum(seconds.values())
    shares = {_short(Path(file)): spent / total for file, spent in seconds.most_common(8)}
    shares["the rest"] = 1 - sum(shares.values())
    return page.table(("file", "share"), ((file, f"{share:.0%}") for file, share in shares.items()))


def _short(file: Path) -> str:
    own = file.is_relative_to(ROOT) and "site-packages" not in file.parts
    return f"`{file.relative_to(ROOT) if own else Path(*file.parts[-2:])}`"
