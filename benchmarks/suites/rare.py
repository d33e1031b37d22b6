"""Rings in grown real tables, beside samples and IsolationForest; and the outlier score."""

from collections.abc import Iterator

import numpy as np

from benchmarks import page, scores
from benchmarks.bench import Bench, Case
from benchmarks.contenders import ours, peers
from benchmarks.tables import Grown, WithOutliers

RINGED = [Grown(name, 2_000_000, 31) for name in ("adult", "census_income_kdd", "diabetes130")]
NAMES = ("cmc", "solar_flare", "chess", "bank", "u2r", "aid362", "apascal", "covertype")
TABLES = (*RINGED, *map(WithOutliers, NAMES))


def run(bench: Bench) -> Iterator[str]:
    cases: list[Case] = [(table, {}) for table in RINGED]
    field = {"tallytree": (own := bench.series(ours.rare_groups, cases))}
    for where in ("file", "memory"):
        sized: list[Case] = [
            (table, {"size": result[f"{where}_bytes"]})
            for table, result in zip(RINGED, own, strict=True)
        ]
        name = f"sample the size of the summary's {where}"
        field[name] = bench.series(ours.rare_groups_of_sample, sized)
    field["IsolationForest, then kmodes"] = bench.series(
        peers.kmodes_after_isolation_forest, cases, limit=300
    )
    yield f"Rings of 100 rows found, of four in {bench.rows(RINGED[0].rows):,} rows."
    yield page.table(
        ("contender", *(table.name for table in RINGED), "median rows fitted", "seconds in all"),
        (
            (
                who,
                *(f"{scores.rings_found(result):.0f}" for result in results),
                sorted(result["rows"] for result in results)[1],
                sum(result.seconds for result in results),
            )
            for who, results in field.items()
        ),
    )
    aucs = [
        r["auc"] for r in bench.series(ours.outlier_auc, [(WithOutliers(n), {}) for n in NAMES])
    ]
    yield "The AUC of `outlier_score`."
    yield page.table((*NAMES, "mean"), [[*map(page.fixed, [*aucs, np.mean(aucs)])]])
