"""What is a segment and what is not, and the same segments in any order of the rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made_up import in_batches
from repeats import segments_in, text
from sklearn.metrics import adjusted_rand_score

import tallytree as tt
from tallytree.label import sampling
from tallytree.label.rows import scanning

pytestmark = pytest.mark.slow


def noise(rng, rows):
    return segments_in(rng, np.zeros(rows, int), 9, 4, redrawn=1)


def found(columns, truth=None, **options):
    table = pa.table(columns)
    model = tt.summarize(table, **options).cluster()
    return model.k if truth is None else (model.k, adjusted_rand_score(truth, model.predict(table)))


@pytest.mark.parametrize("spread", [0.3, 0.8])
def test_a_slanted_blob_is_one_segment_and_hides_no_others(spread):
    rng = np.random.default_rng(0)
    truth, size = rng.integers(3, size=3000), rng.normal(size=3000)
    blob = {f"size{j}": rng.normal(size, spread) for j in range(4)}
    k, ari = found(blob | {"x": rng.normal(6 * truth), "y": rng.normal(6 * (truth == 1))}, truth)
    assert k == 3 and ari > 0.95
    assert found(blob) == 1


@pytest.mark.parametrize("rows", [900, 23_000])
@pytest.mark.parametrize("shape", ["exponential", "lognormal"])
def test_one_skewed_number_is_no_segment(shape, rows):
    rng = np.random.default_rng(1)
    assert found(noise(rng, rows) | {"x": getattr(rng, shape)(size=rows)}) == 1


def test_a_gap_in_one_number_is_a_segment():
    rng = np.random.default_rng(2)
    truth = rng.integers(3, size=2000)
    assert found({"x": rng.normal(7 * truth)}, truth) == (3, pytest.approx(1, abs=0.01))


def test_pooled_values_are_no_segment():
    """In a sorted table, the values that come late are the ones that get no code."""
    rng, row = np.random.default_rng(3), np.arange(30_000)
    columns = noise(rng, len(row)) | {"lot": text(row // 10), "crate": text((row + 3) // 7)}
    assert tt.summarize(pa.table(columns)).pooled and found(columns) == 1


def test_five_small_blobs_that_are_plain_to_the_eye():
    truth = np.repeat(range(5), [80, 22, 23, 35, 40])
    centres = np.array([[55, 50], [26, 21], [26, 79], [88, 17], [87, 82]])
    income, score = np.random.default_rng(4).normal(centres[truth], 8).T
    assert found({"income": income, "score": score}) == 5


@pytest.mark.parametrize("mean", [0.01, 1, 20, 2500])
def test_sampling_weights_set_the_sizes_and_not_the_evidence(mean):
    rng = np.random.default_rng(5)
    weight = mean * rng.lognormal(-0.18, 0.6, 1200)
    model = tt.summarize(pa.table(noise(rng, 1200) | {"w": weight}), weight="w").cluster()
    assert model.sizes == {0: pytest.approx(weight.sum())}


def test_whole_weights_count_rows_unless_they_are_said_not_to(tmp_path):
    rng = np.random.default_rng(6)
    table = pa.table(noise(rng, 300) | {"w": rng.integers(1000, 3000, 300)})
    assert tt.summarize(table, weight="w").cluster().k > 1
    tt.summarize(table, weight="w", weight_kind="sampling").save(tmp_path / "survey.tally")
    assert tt.load(tmp_path / "survey.tally").cluster().k == 1


@pytest.mark.parametrize("code", [99, -99])
def test_ratings_with_a_code_for_no_answer(code):
    rng = np.random.default_rng(7)
    truth = rng.integers(3, size=1500)
    answers = rng.normal(rng.uniform(1.5, 4.5, (3, 12))[truth], 0.8).round().clip(1, 5).astype(int)
    answers[rng.random(answers.shape) < 0.04] = code
    k, ari = found({f"q{j}": line for j, line in enumerate(answers.T)}, truth)
    assert k == 3 and ari > 0.8


@pytest.fixture(scope="module")
def adult(shared):
    return pq.read_table(shared / "data/adult.parquet").drop_columns("class")


def shuffled(table, seed):
    return table.take(np.random.default_rng(seed).permutation(len(table)))


def test_k_does_not_depend_on_max_k(adult):
    summary = tt.summarize(adult, max_leaves=500)
    one, other = (summary.cluster(max_k=most) for most in (30, 100))
    assert one.centers == other.centers and "no natural number" in one.info()["why_k"]


@pytest.mark.parametrize("k", [None, 8])
def test_refined_segments_are_the_same_in_any_order(adult, k, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 5000)
    orders = shuffled(adult, 0), adult.sort_by("age")
    one, other = (
        tt.summarize(t, max_leaves=300).cluster(k, starts=1).refine(t, passes=1) for t in orders
    )
    assert one.k >= 4 and (one.predict(adult) == other.predict(adult)).all()


def test_the_sample_is_uniform_though_most_rows_are_equal(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 4000)
    kind = np.minimum(np.random.default_rng(8).geometric(0.6, 200_000), 6)
    table = pa.table({"kind": text(kind), "x": kind * 1.5})
    leaves = tt.summarize(table).cluster(1)._segments.active
    sample = sampling.RowSample(leaves)
    with scanning(in_batches(table, [7000])) as scanner:
        for rows in scanner(leaves, lambda batch: batch.rows):
            sample.add(rows, sample.hashes(rows))
    drawn = sample.rows()
    estimated = np.bincount((drawn.numbers[0] / 1.5).round().astype(int), drawn.weight)
    assert len(drawn.weight) == 4000
    assert estimated[1:4] == pytest.approx(np.bincount(kind)[1:4], rel=0.15)
