"""From a table to labels, beside other packages."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from benchmarks import page, scores
from benchmarks.bench import Bench, Result, in_turns
from benchmarks.contenders import ours, peers
from benchmarks.tables import WAREHOUSE, Planted

BLOBS = Planted("blobs", 2_000_000)
TABLES = (WAREHOUSE, BLOBS)


def run(bench: Bench) -> Iterator[str]:
    text, rows = partial(bench.measure, table=WAREHOUSE, k=12), bench.rows
    kmodes, prototypes = in_turns(
        3,
        partial(text, ours.cluster, method="kmodes"),
        partial(text, peers.betula_kprototypes, repeats=1, rows=rows(3_000_000)),
    )
    sample = text(ours.sample, size=kmodes["file_bytes"], method="kmodes")
    modal = {
        "kluster-fudge": text(peers.kluster_fudge, repeats=1, limit=120),
        "FasterKModes": text(peers.faster_kmodes, repeats=1, rows=rows(1_000_000)),
        "betula-cluster k-prototypes": prototypes,
        "kmodes": text(peers.kmodes, repeats=1, rows=rows(20_000)),
    }
    texts = {
        "tallytree K-Modes": kmodes,
        "tallytree mixture": text(ours.cluster, repeats=1),
        f"uniform sample of {page.shown(sample['rows'])} rows": sample,
        **modal,
        "StepMix": text(peers.stepmix, repeats=1, rows=rows(20_000), starts=1),
    }
    yield "`warehouse`, k = 12. tallytree and the sample start from the Parquet file."
    yield _table(texts, "mismatches a row", scores.mismatches)

    numeric = partial(bench.measure, table=BLOBS, k=20)
    kmeans, betula, sharded = in_turns(
        3,
        partial(numeric, ours.cluster, method="kmeans", in_memory=True),
        partial(numeric, peers.betula_kmeans, leaves=2000, shards=1),
        partial(numeric, peers.betula_kmeans, leaves=2000, shards=2),
    )
    birch = numeric(peers.sklearn_birch, repeats=1, rows=rows(500_000), threshold=3.5)
    numbers = {
        "tallytree k-means": kmeans,
        "tallytree `Birch` estimator": numeric(ours.birch_estimator),
        "tallytree k-means, 200 leaves": numeric(
            ours.cluster, method="kmeans", in_memory=True, max_leaves=200
        ),
        "betula-cluster k-means": betula,
        "betula-cluster k-means, 2 shards": sharded,
        "betula-cluster k-means, 2 shards, 200 leaves": numeric(
            peers.betula_kmeans, leaves=200, shards=2
        ),
        "scikit-learn KMeans": numeric(peers.sklearn_kmeans),
        "scikit-learn Birch": birch,
    }
    yield "`blobs`, k = 20, in memory."
    yield _table(numbers, "squared error a row", lambda r: scores.squared_error(r) / _labelled(r))

    panels = {
        title: {who.replace("`", ""): _pace(result) for who, result in results.items()}
        for title, results in (("Text: warehouse", texts), ("Numbers: blobs", numbers))
    }
    yield page.bars(bench.docs, "peers", "seconds for a million rows", panels)

    name, best = min(modal.items(), key=lambda peer: (not peer[1].runs, _pace(peer[1])))
    # Costs are comparable only on the same rows, and this peer alone runs on all of them.
    cost = scores.mismatches(kmodes) / scores.mismatches(modal["kluster-fudge"])
    yield page.figures(
        ("K-Modes speed ÷ kluster-fudge's", _lead(kmodes, modal["kluster-fudge"])),
        (f"the same ÷ the fastest peer's ({name})", _lead(kmodes, best)),
        ("K-Modes cost ÷ kluster-fudge's", cost),
        ("k-means speed ÷ betula-cluster's", _lead(kmeans, betula)),
        ("the same, with its 2 shards", _lead(kmeans, sharded)),
        ("k-means speed ÷ scikit-learn Birch's", _lead(kmeans, birch)),
        ("k-means ARI", scores.ari(kmeans)),
    )


def _labelled(result: Result) -> float:
    return float("nan") if result.labels is None else len(result.labels)


def _pace(result: Result) -> float:
    """Seconds for a million rows."""
    return result.seconds / _labelled(result) * 1e6


def _lead(own: Result, other: Result) -> float:
    return _pace(other) / _pace(own)


def _table(results: Mapping[str, Result], cost: str, score: Callable[[Result], float]) -> str:
    first = next(iter(results.values()))
    return page.table(
        ("contender", "rows", "seconds", "time a row ÷ first", "peak MB", cost, "ARI", "runs"),
        (
            (
                who,
                _labelled(result),
                result.seconds,
                _lead(first, result),
                result.peak_mb,
                page.fixed(score(result)),
                page.fixed(scores.ari(result)),
                result.runs,
            )
            for who, result in results.items()
        ),
    )
