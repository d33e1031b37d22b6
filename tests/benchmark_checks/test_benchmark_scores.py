from math import isnan

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks import bench, scores


@pytest.fixture
def score(tmp_path):
    """Scores some labels on a table of the given columns."""

    def scored(name, labels, **columns):
        pq.write_table(pa.table(columns), path := tmp_path / "table.parquet", row_group_size=3)
        labels = None if labels is None else np.array(labels)
        return getattr(scores, name)(bench.Result(path, labels=labels))

    return scored


def test_mismatches_hold_across_row_groups_with_different_dictionaries(score):
    assert score("mismatches", [0, 0, 1, 1, 0, 1], a=list("xxyyxz"), b=list("pqrrps")) == 3 / 6


def test_squared_error_is_taken_on_the_labelled_rows(score):
    assert score("squared_error", [0, 0, 1, 1], x=[0, 2, 10, 14, 99]) == 2 + 8


def test_close_ari_leaves_out_the_rare_segments(score):
    truth, labels = np.random.default_rng(0).integers(16, size=(2, 60))
    close = truth < 12
    expected = adjusted_rand_score(truth[close], labels[close])
    assert score("close_ari", labels, truth=truth) == pytest.approx(expected)


def test_a_rare_segment_must_be_most_of_a_cluster_that_holds_most_of_it(score):
    truth = [0, 0, 0, 12, 12, 12, 13, 13, 14, 14]
    assert score("rare_found", [0, 0, 0, 1, 1, 0, 0, 0, 2, 3], truth=truth) == 1


def test_a_failed_run_has_no_score(score):
    assert isnan(score("ari", None, truth=[0]))
