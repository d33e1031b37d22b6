import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from benchmarks import planted
from tallytree import TallytreeError
from tallytree.estimators import Birch, KModes, Mixture

SMALL = {"n_init": 2, "max_leaves": 128, "random_state": 0}
WEIGHTS = "check_sample_weight_equivalence_on_dense_data"


def drawn(population, rows=2000):
    frame = population.table(rows).to_pandas()
    truth = frame.pop("truth")
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), str)), truth


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "documented"),
    [
        (
            KModes(3, **SMALL),
            {WEIGHTS, "check_clustering", "check_non_transformer_estimators_n_iter"},
        ),
        (Birch(**SMALL), {WEIGHTS}),
        (Mixture(3, **SMALL), {WEIGHTS}),
    ],
)
def test_only_the_documented_checks_fail(estimator, documented):
    results = check_estimator(estimator, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 40
    assert failed.keys() <= documented, failed


@pytest.mark.parametrize(
    ("steps", "population"),
    [
        ((OrdinalEncoder(), KModes(12, init="Huang", verbose=0, **SMALL)), planted.warehouse()),
        ((StandardScaler(), Birch(n_clusters=20, threshold=0.5, **SMALL)), planted.blobs()),
        ((Mixture(6, **SMALL),), planted.mixed()),
    ],
)
def test_a_cloned_and_pickled_pipeline_finds_the_planted_segments(steps, population):
    X, truth = drawn(population)
    pipeline = clone(make_pipeline(*steps))
    labels = pipeline.fit_predict(X)
    assert adjusted_rand_score(truth, labels) > 0.9
    assert np.array_equal(pickle.loads(pickle.dumps(pipeline)).predict(X), labels)


def test_kmodes_cost_counts_the_mismatches_with_its_centroids():
    X = drawn(planted.warehouse())[0].to_numpy()
    weights = np.arange(len(X)) % 3
    fitted = KModes(12, **SMALL).fit(X, sample_weight=weights)
    mismatches = (fitted.cluster_centroids_[fitted.labels_] != X).sum(axis=1)
    assert fitted.cost_ == mismatches @ weights


def test_birch_finds_the_weighted_centres_of_kmeans():
    X = np.array([[0.0, 0], [1, 0], [0, 2], [10, 10], [12, 10], [10, 11]])
    weights = [1, 5, 2, 1, 1, 9]
    ours = Birch(n_clusters=2).fit(X, sample_weight=weights)
    theirs = KMeans(2, n_init=5, random_state=0).fit(X, sample_weight=weights)
    assert ours.cluster_centers_[ours.labels_] == pytest.approx(
        theirs.cluster_centers_[theirs.labels_]
    )
    assert np.array_equal(ours.subcluster_labels_[ours.transform(X).argmin(axis=1)], ours.labels_)


@pytest.mark.parametrize(
    ("estimator", "population"),
    [(KModes(12, **SMALL), planted.warehouse()), (Birch(n_clusters=20, **SMALL), planted.blobs())],
)
def test_batches_with_a_pickle_between_them_find_what_one_fit_does(estimator, population):
    X, _ = drawn(population)
    batched = pickle.loads(pickle.dumps(clone(estimator).partial_fit(X[:700])))
    batched.partial_fit(X[700:])
    assert batched.summary_.n_rows == len(X)
    assert adjusted_rand_score(batched.predict(X), clone(estimator).fit_predict(X)) > 0.97


def test_birch_clusters_its_tree_again_with_another_clusterer():
    X, truth = drawn(planted.blobs())
    birch = Birch(compute_labels=False, **SMALL).fit(X)
    birch.set_params(n_clusters=AgglomerativeClustering(20)).partial_fit()
    assert not hasattr(birch, "labels_")
    assert adjusted_rand_score(truth, birch.predict(X)) > 0.9


def test_a_small_first_batch_warns_and_later_ones_make_up_for_it():
    estimator = KModes(3)
    with pytest.warns(ConvergenceWarning, match="2 distinct"):
        estimator.partial_fit([["a"], ["b"], ["a"]])
    assert len({*estimator.partial_fit([["c"]]).predict([["a"], ["b"], ["c"]])}) == 3


def test_mixed_types_are_categories_and_missing_values_are_one_null():
    X = np.array([[1], ["one"], [None], [np.nan], [1]], object)
    assert KModes(2).fit(X).summary_.value_counts("x0") == {"1": 2, None: 2, "one": 1}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_mixture_takes_roles_from_types_and_from_categorical(frame):
    X = frame({"plan": list("aabb"), "zip": [1, 1, 7, 7], "sample_weight": [0.1, 0.2, 5.0, 5.1]})
    mixture = Mixture(2, categorical=[1]).fit(X)
    assert mixture.summary_.value_counts("zip") == {1: 2, 7: 2}
    assert mixture.summary_.moments("sample_weight").mean == pytest.approx(2.6)
    assert np.array_equal(mixture.predict_proba(X).argmax(axis=1), mixture.labels_)
    assert mixture.score(X) > Mixture(1, categorical=["zip"]).fit(X).score(X)


@pytest.mark.parametrize(
    ("estimator", "weights", "words"),
    [
        (KModes(2), [1, -1], "not negative"),
        (KModes(2), [1], "one weight for each"),
        (KModes(0), None, "number of clusters"),
        (KModes(2, init="Caoo"), None, "init must be one of"),
        (Mixture(2, categorical=["zip"]), None, "no column 'zip'"),
    ],
)
def test_bad_input_is_both_kinds_of_error(estimator, weights, words):
    with pytest.raises(ValueError, match=words) as caught:
        estimator.fit([[1], [2]], sample_weight=weights)
    assert isinstance(caught.value, TallytreeError)


def test_parameters_as_scikit_learn_takes_them():
    X = np.column_stack([np.arange(60) / 7, np.arange(60) % 7, np.arange(60) % 2])
    fitted = Mixture(2, categorical=[False, False, True], n_jobs=-2).fit(X, sample_weight=2)
    assert [c.role for c in fitted.summary_.plan.columns[:3]] == ["numeric"] * 2 + ["categorical"]
    assert fitted.summary_.total_weight == 120 and not hasattr(fitted.partial_fit(), "labels_")


def test_rows_in_any_container_are_read_as_in_a_plain_frame():
    frame = pd.DataFrame({"plan": ["a", "b", None] * 20, "spend": np.arange(60) / 7})
    roles = [c.role for c in Mixture(2).fit(frame.to_numpy().tolist()).summary_.plan.columns]
    assert roles[:2] == ["categorical", "numeric"]
    coded = frame.assign(plan=pd.Categorical([10, 20, 30] * 20))
    assert Mixture(2).fit(coded).summary_.value_counts("plan") == {10: 20, 20: 20, 30: 20}
    objects = np.array([["a", 1], [pd.NA, 2], ["b", pd.NA]] * 20, object)
    assert KModes(3).fit(objects).summary_.value_counts("x0") == {"a": 20, None: 20, "b": 20}


def test_a_frame_of_long_text_is_read_whole():
    frame = pd.DataFrame({"a": ["x" * 9000, "y" * 9000] * 2500})
    assert len(KModes(2).fit_predict(frame)) == 5000
