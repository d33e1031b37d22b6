"""The default segments on many tables at once: drawn, labelled, and halves of real ones."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_rand_score

import tallytree as tt
from benchmarks import page
from benchmarks.bench import Bench
from benchmarks.families import FAMILIES, Drawn, Random
from benchmarks.tables import shared

TABLES = ()
SEED, DRAWS, SIZES = 7001, 6, (400, 4000, 200_000)
HALVED = {
    "adult": ["class"],
    "census_income_kdd": ["class", "instance_weight"],
    "diabetes130": ["class", "encounter_id", "patient_nbr"],
}


def run(bench: Bench) -> Iterator[str]:
    logging.getLogger("tallytree").setLevel(logging.ERROR)
    scores = np.array([[_mean(bench, family, rows) for rows in SIZES] for family in FAMILIES])
    names = [*(f"`{family.__name__}`" for family in FAMILIES), "all"]
    lines = [*scores, scores.mean(axis=0)]
    yield page.table(
        ("family", *(f"{bench.rows(rows):,} rows" for rows in SIZES), "mean"),
        (
            (name, *(page.fixed(value, 2) for value in (*line, line.mean())))
            for name, line in zip(names, lines, strict=True)
        ),
    )
    yield "Public tables with classes, by their mean ARI:"
    yield page.table(
        ("tables", "k chosen", "true k given"),
        (
            _labelled(folder)
            for folder in sorted(shared("data/labelled").iterdir())
            if folder.is_dir()
        ),
    )
    yield "Two disjoint halves of a real table, each clustered alone, on three shuffles:"
    yield page.table(("table", "k in each half", "mean ARI between them"), map(_halves, HALVED))


def _mean(bench: Bench, family: Callable[[Random, int], Drawn], rows: int) -> float:
    rngs = np.random.default_rng([SEED, FAMILIES.index(family), rows]).spawn(DRAWS)
    return float(np.mean([score(family(rng, bench.rows(rows))) for rng in rngs]))


def score(drawn: Drawn) -> float:
    labels = tt.summarize(drawn.table).cluster().predict(drawn.table)
    return float(adjusted_rand_score(drawn.likeliest, labels))


def _labelled(folder: Path) -> tuple[str, ...]:
    scores = []
    for path in sorted(folder.glob("*.parquet")):
        summary, classes = tt.summarize(path, exclude="class"), pq.read_table(path)["class"]
        models = summary.cluster(), summary.cluster(len(classes.unique()))
        scores.append([model.evaluate(path, "class")["ari"] for model in models])
    return f"{len(scores)} {folder.name}", *(page.fixed(own, 2) for own in np.mean(scores, axis=0))


def _halves(name: str) -> tuple[str, ...]:
    table = pq.read_table(shared(f"data/{name}.parquet"))
    ks, scores = [], []
    for seed in range(SEED, SEED + 3):
        order = np.random.default_rng(seed).permutation(len(table))
        one, other = (
            tt.summarize(table.take(half), exclude=HALVED[name]).cluster()
            for half in np.array_split(order, 2)
        )
        ks.append(f"{one.k} and {other.k}")
        scores.append(adjusted_rand_score(one.predict(table), other.predict(table)))
    return name, ", ".join(ks), page.fixed(float(np.mean(scores)), 2)
