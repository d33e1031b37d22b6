"""Real tables: summarizing beside merely reading them, and K-Modes beside peers."""

from collections.abc import Iterator
from functools import partial

from benchmarks import page, scores
from benchmarks.bench import Bench
from benchmarks.contenders import ours, peers, readers
from benchmarks.tables import Grocer, Grown, Planted, Public, Table

ROWS, SEED = 10_000_000, 811
REAL: dict[str, Table] = {
    **{n: Grown(n, ROWS, SEED) for n in ("census_income_kdd", "diabetes130", "kddcup99_10pct")},
    **{name: Grocer(name) for name in ("journey", "promotions")},
}
TEXT = Public("census_income_kdd", grown=ROWS)
LONG = Planted("warehouse", 50_000_000)
TABLES = (*REAL.values(), TEXT, LONG)


def run(bench: Bench) -> Iterator[str]:
    yield page.table(
        (
            "table",
            "rows",
            "floor, s",
            "summarize, s",
            "÷ floor",
            "one thread ÷ two",
            "peak MB",
        ),
        (_line(bench, name, table) for name, table in REAL.items()),
    )

    text = partial(bench.measure, table=TEXT, k=12, repeats=1)
    kmodes = text(ours.cluster, method="kmodes")
    results = {
        "tallytree K-Modes": kmodes,
        "uniform sample of the summary's size": text(
            ours.sample, size=kmodes["file_bytes"], method="kmodes"
        ),
        "betula-cluster k-prototypes": text(peers.betula_kprototypes, rows=bench.rows(2_000_000)),
        "kluster-fudge": text(peers.kluster_fudge, rows=bench.rows(2_000_000)),
    }
    paces = {who: r.seconds / len(r.labels) for who, r in results.items() if r.labels is not None}
    yield "K-Modes on the text columns of grown census_income_kdd, k = 12, from the file to labels:"
    yield page.table(
        ("contender", "time a row ÷ first", "mismatches a row"),
        (
            (who, pace / paces["tallytree K-Modes"], page.fixed(scores.mismatches(results[who])))
            for who, pace in paces.items()
        ),
    )

    one, two = (
        bench.measure(ours.summarize_copies, LONG, 1, 150, copies=2, threads=n) for n in (1, 2)
    )
    serial, lost = 1 - one["shared"] / one.seconds, 2 * two.seconds / one.seconds - 1
    yield f"Threads, on {2 * bench.rows(LONG.rows):,} rows of `warehouse`:"
    yield page.figures(
        ("one thread ÷ two threads", one.seconds / two.seconds),
        ("the share of the work that no other thread can take", serial),
        ("the speed-up that this allows on 16 cores (Amdahl)", 1 / (serial + (1 - serial) / 16)),
        ("the serial share that two threads' time implies (Karp and Flatt)", lost),
        ("the speed-up that this allows on 16 cores", 1 / (lost + (1 - lost) / 16)),
    )


def _line(bench: Bench, name: str, table: Table) -> tuple[object, ...]:
    floor, two, one = (
        bench.measure(readers.stream, table, 5, codes=True),
        bench.measure(ours.summarize_all, table),
        bench.measure(ours.summarize_all, table, 1, threads=1),
    )
    ratios = two.seconds / floor.seconds, one.seconds / two.seconds
    return (
        name,
        two["rows"],
        floor.seconds,
        two.seconds,
        *ratios,
        two.peak_mb,
    )
