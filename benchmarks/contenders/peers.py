"""Other packages. Each is handed codes or numbers in memory, and is not timed on reading them.

`rows` keeps a peer to the first rows of a shuffled table. With `label_all`, its fitted parameters
then label the whole table, off the clock, because the peer's own `predict` would take minutes.
"""

# mypy: disable-error-code="import-not-found"

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contenders.readers import as_matrix
from benchmarks.worker import Clock, Facts


def _timed(clock: Clock, fit_predict: Callable[[np.ndarray], Any], X: np.ndarray) -> Facts:
    with clock():
        return {"labels": np.asarray(fit_predict(X)), "rows": len(X)}


def _best(codes: np.ndarray, bias: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each row's best cluster, given scores of shape (columns, codes, clusters)."""
    bias, scores = bias.astype(np.float32), scores.astype(np.float32)
    labels = [
        sum((table.take(c, axis=0) for table, c in zip(scores, part.T, strict=True)), bias).argmax(
            1
        )
        for part in np.array_split(codes, len(codes) // 4096 + 1)
    ]
    return np.concatenate(labels)


def kmodes(
    clock: Clock, path: str, k: int, rows: int | None = None, label_all: bool = False
) -> Facts:
    from kmodes.kmodes import KModes

    X = as_matrix(path, None if label_all else rows)
    model = KModes(k, init="Cao", n_init=1)
    facts = _timed(clock, lambda X: model.fit(X).labels_, X[:rows])
    if label_all:
        matches = model.cluster_centroids_.T[:, None, :] == np.arange(256)[:, None]
        facts["labels"] = _best(X, np.zeros(matches.shape[2]), matches)
    return facts


def kmodes_after_isolation_forest(clock: Clock, path: str, rows: int = 4000) -> Facts:
    """Twenty clusters of the strangest `rows`. The other rows get -1."""
    from kmodes.kmodes import KModes
    from sklearn.ensemble import IsolationForest

    def coded(column: pa.ChunkedArray) -> np.ndarray:
        if not pa.types.is_string(column.type):
            return np.nan_to_num(column.to_numpy(), nan=-1).astype(np.float32)
        codes = column.fill_null("").combine_chunks().dictionary_encode().indices.to_numpy()
        return np.argsort(np.argsort(-np.bincount(codes))).astype(np.float32)[codes]

    X = np.column_stack([*map(coded, pq.read_table(path).drop_columns("truth").columns)])
    with clock():
        strangest = np.argsort(IsolationForest(random_state=0).fit(X).score_samples(X))[:rows]
        labels = np.full(len(X), -1)
        labels[strangest] = KModes(20, init="Cao", n_init=1).fit(X[strangest]).labels_
    return {"labels": labels, "rows": len(X)}


def kluster_fudge(clock: Clock, path: str, k: int, rows: int | None = None) -> Facts:
    from kluster_fudge import KModes

    model = KModes(k, n_init=1, init_method="cao")
    return _timed(clock, model.fit_predict, as_matrix(path, rows))


def faster_kmodes(clock: Clock, path: str, k: int, rows: int | None = None) -> Facts:
    from FasterKModes import FasterKModes

    model = FasterKModes(
        k, n_init=1, init="cao", random_state=0, n_jobs=2, print_log=False, use_simd=True
    )

    def fit_predict(X: np.ndarray) -> Any:
        model.fit(X)
        return model.predict(X)

    return _timed(clock, fit_predict, as_matrix(path, rows))


def stepmix(
    clock: Clock, path: str, k: int, starts: int, rows: int | None = None, label_all: bool = False
) -> Facts:
    from stepmix.stepmix import StepMix

    X = as_matrix(path, None if label_all else rows)
    width = int(X.max()) + 1
    # Given codes, it would make this matrix again in every step.
    hot = np.eye(width)[X[:rows]].reshape(-1, X.shape[1] * width)
    outcomes = int((X.max(axis=0) + 1).sum())
    encoding = {"integer_codes": False, "max_n_outcomes": width, "total_outcomes": outcomes}
    model = StepMix(
        k,
        measurement="categorical",
        measurement_params=encoding,
        n_init=starts,
        abs_tol=1e-5,
        random_state=0,
        progress_bar=0,
    )
    facts = _timed(clock, lambda X: model.fit(X).predict(X), hot)
    if label_all:
        fitted = model.get_parameters()
        scores = np.log(fitted["measurement"]["pis"]).T.reshape(X.shape[1], width, k)
        facts["labels"] = _best(X, np.log(fitted["weights"]), scores)
    return facts | {"log_likelihood": float(model.score(hot))}


def betula_kprototypes(clock: Clock, path: str, k: int, rows: int | None = None) -> Facts:
    from betula_cluster import KPrototypes

    X = as_matrix(path, rows).astype(np.float64)
    model = KPrototypes(k, categorical=list(range(X.shape[1])), max_leaves=64)
    return _timed(clock, model.fit_predict, X)


def betula_kmeans(
    clock: Clock, path: str, k: int, leaves: int, shards: int, rows: int | None = None
) -> Facts:
    from betula_cluster import fit_predict

    options = {"method": "kmeans", "feature": "spherical", "max_leaves": leaves}
    return _timed(
        clock, lambda X: fit_predict(X, k, n_shards=shards, **options), as_matrix(path, rows)
    )


def sklearn_kmeans(clock: Clock, path: str, k: int, rows: int | None = None) -> Facts:
    from sklearn.cluster import KMeans

    return _timed(clock, KMeans(k, n_init=1, random_state=0).fit_predict, as_matrix(path, rows))


def sklearn_birch(
    clock: Clock, path: str, k: int, threshold: float, rows: int | None = None
) -> Facts:
    from sklearn.cluster import Birch

    model = Birch(n_clusters=k, threshold=threshold)
    return _timed(clock, model.fit_predict, as_matrix(path, rows))


def sklearn_on_a_sample(clock: Clock, path: str, rows: int = 100_000) -> Facts:
    """What an analyst would write: DuckDB draws a sample, and one-hot KMeans labels every row.

    Labelling is timed on the first ten times `rows` rows, and scaled to the rest.
    """
    import duckdb
    from sklearn.cluster import KMeans
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    with clock():
        sample = duckdb.sql(f"FROM '{path}' USING SAMPLE {rows} ROWS (reservoir, 0)").df()
        names = [name for name in sample if name != "truth" and not name.endswith("_id")]
        sample = sample[names].select_dtypes(exclude=["datetime", "datetimetz"])
        numbers = [*sample.select_dtypes("number")]
        encoder = make_column_transformer(
            (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
            remainder=OneHotEncoder(handle_unknown="ignore", max_categories=50),
        )
        model = make_pipeline(encoder, KMeans(8, random_state=0)).fit(sample)
    fitting, table = (
        clock.seconds,
        duckdb.sql(f"FROM '{path}'").select(*map(duckdb.ColumnExpression, sample)),
    )
    with clock():
        batches = table.limit(10 * rows).to_arrow_reader(rows)
        done = sum(len(model.predict(batch.to_pandas())) for batch in batches)
    return {"all_seconds": fitting + clock.seconds * len(table) / done}
