"""Peak memory of `tallytree run` on tables with long text, many columns or huge dictionaries."""

from collections.abc import Iterator

from benchmarks import page
from benchmarks.awkward import KINDS, Awkward
from benchmarks.bench import Bench
from benchmarks.contenders import ours

TABLES = tuple(map(Awkward, KINDS))


def run(bench: Bench) -> Iterator[str]:
    results = {table.kind: bench.measure(ours.run_command, table, 1, 150) for table in TABLES}
    yield page.table(
        ("table", "rows", "seconds", "peak MB"),
        ((kind, bench.rows(KINDS[kind][1]), r.seconds, r.peak_mb) for kind, r in results.items()),
    )
