"""Tables and files of the shapes that are slow to summarize."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import page
from benchmarks.bench import Bench
from benchmarks.contenders import ours, readers
from benchmarks.tables import SMALL_FILE_ROWS, Planted

USUAL = Planted("warehouse", 5_000_000)
SHAPES = {
    "`warehouse`: dictionary-encoded text": USUAL,
    "sorted by segment": replace(USUAL, in_order=True),
    "integer codes": replace(USUAL, layout="integers"),
    "plain-encoded text": replace(USUAL, layout="plain"),
    "one row group": replace(USUAL, layout="one_group"),
    f"files of {SMALL_FILE_ROWS:,} rows": replace(USUAL, layout="small_files"),
    "DuckDB VARCHAR": replace(USUAL, layout="duckdb"),
    "up to 1,000 values a column": replace(USUAL, kind="warehouse_many_values"),
    "200 columns": Planted("warehouse_200_columns", 1_000_000),
    "`mixed`: 6 text and 4 numeric columns": replace(USUAL, kind="mixed"),
    "`blobs`: 10 numeric columns": replace(USUAL, kind="blobs"),
}
TABLES = tuple(SHAPES.values())


def run(bench: Bench) -> Iterator[str]:
    rows = []
    for shape, table in SHAPES.items():
        reader = readers.drain_duckdb if table.layout == "duckdb" else readers.stream
        read = bench.measure(reader, table)
        done = bench.measure(ours.summarize, table, coded=table.layout == "integers")
        rate, ratio = done["rows"] / done.seconds / 1e6, done.seconds / read.seconds
        rows.append((shape, done["rows"], done.seconds, rate, read.seconds, ratio, done.peak_mb))
    yield page.table(
        ("shape", "rows", "seconds", "M rows/s", "plain read, seconds", "÷ read", "peak MB"), rows
    )
