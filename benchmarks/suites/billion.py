"""A billion rows in one run: a list of twenty files, each the same 50M rows."""

from collections.abc import Iterator

import duckdb

from benchmarks import page
from benchmarks.bench import Bench
from benchmarks.contenders import ours
from benchmarks.contenders.readers import columns_of
from benchmarks.tables import WAREHOUSE, Planted

FILE = Planted("warehouse", 50_000_000)
COPIES = 20
TABLES = (WAREHOUSE, FILE)


def run(bench: Bench) -> Iterator[str]:
    small = bench.measure(ours.summarize, WAREHOUSE)
    medium = bench.measure(ours.summarize, FILE, 1)
    large = bench.measure(ours.summarize_copies, FILE, 1, 400, copies=COPIES)
    results = small, medium, large
    rates = [result["rows"] / result.seconds / 1e6 for result in results]
    yield page.table(
        ("rows", "seconds", "M rows/s", "peak MB", "summary MB"),
        (
            (r["rows"], r.seconds, rate, r.peak_mb, r["summary_mb"])
            for r, rate in zip(results, rates, strict=True)
        ),
    )
    file, counted = duckdb.read_parquet(str(large.path)), large.facts.get("counts", {})
    wrong = sum(
        counted.get(name) != dict(file.aggregate(f"{name}, {COPIES} * count(*)", name).fetchall())
        for name in columns_of(large.path)
    )
    yield page.figures(
        ("columns whose totals differ from DuckDB's GROUP BY", wrong),
        ("the last rate ÷ the first", rates[2] / rates[0]),
        ("the last peak ÷ the second", large.peak_mb / medium.peak_mb),
    )
