"""Peak memory as a table grows, and time and memory at ten times each of its dimensions."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import page
from benchmarks.bench import Bench
from benchmarks.contenders import ours
from benchmarks.tables import Planted

SIZES = (5_000_000, 50_000_000)
SOURCES = {
    "`warehouse`, Parquet": [Planted("warehouse", rows) for rows in SIZES],
    "`warehouse`, DuckDB": [Planted("warehouse", rows, layout="duckdb") for rows in SIZES],
    "`blobs`, Parquet": [Planted("blobs", rows) for rows in SIZES],
    "`mixed`, DuckDB": [Planted("mixed", rows, layout="duckdb") for rows in SIZES],
}
BASE = Planted("warehouse", 1_000_000)
TENFOLD = {
    "rows": replace(BASE, rows=10 * BASE.rows),
    "columns": replace(BASE, kind="warehouse_240_columns"),
    "values in each column": replace(BASE, kind="warehouse_tenfold_values"),
}
TABLES = (*(table for pair in SOURCES.values() for table in pair), BASE, *TENFOLD.values())


def run(bench: Bench) -> Iterator[str]:
    model, pairs = bench.work / "memory.model", {}
    for source, tables in SOURCES.items():
        pairs["summarize", source] = [
            bench.measure(ours.summarize, table, 1, 150, save_model=model) for table in tables
        ]
        pairs["assign", source] = [
            bench.measure(ours.assign, table, 1, 150, model=model) for table in tables
        ]
    few, many = (f"{bench.rows(rows):,} rows" for rows in SIZES)
    yield page.table(
        ("work", "table", f"peak MB, {few}", f"peak MB, {many}", "ratio", f"seconds, {many}"),
        (
            (*what, small.peak_mb, large.peak_mb, large.peak_mb / small.peak_mb, large.seconds)
            for what, (small, large) in pairs.items()
        ),
    )

    base = bench.measure(ours.summarize, BASE)
    grown = {what: bench.measure(ours.summarize, table) for what, table in TENFOLD.items()}
    yield (
        f"Summarizing {bench.rows(BASE.rows):,} rows of `warehouse` takes "
        f"{page.shown(base.seconds)} s and {page.shown(base.peak_mb)} MB."
    )
    growth = {w: (r.seconds / base.seconds, r.peak_mb / base.peak_mb) for w, r in grown.items()}
    yield page.table(
        ("ten times the", "seconds", "peak MB", "time ratio", "memory ratio"),
        ((what, r.seconds, r.peak_mb, *growth[what]) for what, r in grown.items()),
    )
