"""An analyst's next steps, beside labelling and one fit."""

from collections.abc import Iterator

from benchmarks import page
from benchmarks.bench import Bench
from benchmarks.contenders import ours
from benchmarks.suites.real import REAL
from benchmarks.tables import WAREHOUSE

NAMED = {"`warehouse`": WAREHOUSE} | {n: REAL[n] for n in ("census_income_kdd", "diabetes130")}
TABLES = tuple(NAMED.values())
PASSES = "examples", "outliers", "measure", "split"


def run(bench: Bench) -> Iterator[str]:
    header = "table", "`predict`, s", *(f"`{name}` ÷ that" for name in PASSES)
    found = {name: bench.measure(ours.next_steps, table, 1, 200) for name, table in NAMED.items()}
    yield page.table(
        (*header, "`cluster(7)`, s", "`compare_k(range(4, 11))` ÷ that"),
        (
            (
                name,
                r["predict"],
                *(r[n] / r["predict"] for n in PASSES),
                r["fit"],
                r["compare"] / r["fit"],
            )
            for name, r in found.items()
        ),
    )
