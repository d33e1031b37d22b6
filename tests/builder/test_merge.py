"""Joining summaries. Their totals are tested with those of updates."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made_up import messy
from sklearn.metrics import adjusted_rand_score

import tallytree as tt


def test_other_dictionaries_scales_and_column_orders():
    rng = np.random.default_rng(0)
    first = pa.table({"a": ["x", "y"] * 500, "b": ["p"] * 1000, "n": rng.normal(0, 1, 1000)})
    second = pa.table({"n": rng.normal(900, 30, 600), "b": ["q", "r"] * 300, "a": ["z"] * 600})
    parts = [tt.summarize(table, max_leaves=50) for table in (first, second)]
    before = [part.leaves() for part in parts]
    both = tt.merge(parts)
    both.check()
    assert both.value_counts("a") == {"z": 600, "x": 500, "y": 500}
    assert both.value_counts("b") == {"p": 1000, "q": 300, "r": 300}
    table = pa.concat_tables([first, second.select(first.column_names)])
    assert both.moments("n").variance == pytest.approx(np.var(table["n"].to_numpy()), rel=1e-9)
    assert adjusted_rand_score(np.arange(1600) < 1000, both.cluster(2).predict(table)) == 1
    assert [part.leaves() for part in parts] == before


def test_the_first_summarys_budget_holds():
    small, large = tt.summarize(messy(3000), memory="1MB"), tt.summarize(messy(9000, 1))
    both = tt.merge([small, large])
    both.check()
    assert both.n_rows == 12_000 and both.nbytes <= 1e6 < large.nbytes


def test_what_cannot_be_merged(tmp_path):
    table = messy(300)
    pq.write_table(table, tmp_path / "t.parquet")
    whole, from_file = tt.summarize(table), tt.summarize(tmp_path / "t.parquet")
    for summaries, words in (
        ([whole, tt.summarize(table, exclude="t7")], "'t7' is categorical text in one and absent"),
        ([whole, tt.summarize(table, numeric="rating")], "'rating' is categorical"),
        ([whole, whole], "count twice"),
        ([tt.merge([whole, from_file]), tt.summarize(tmp_path / "t.parquet")], "t.parquet"),
        ([whole, whole.cluster(2)], "not a Model"),
        ([], "nothing to merge"),
    ):
        with pytest.raises(tt.TallytreeError, match=words):
            tt.merge(summaries)
