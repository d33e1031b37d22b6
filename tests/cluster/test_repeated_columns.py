"""Columns that tell the same thing count once, unless they are the table's only structure."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import repeats
from made_up import same_split
from sklearn.metrics import adjusted_rand_score

import tallytree as tt
from tallytree.cli.main import execute

pytestmark = pytest.mark.slow

ROWS = 20_000


def behaviour(rng):
    truth = rng.choice(4, ROWS, p=[0.45, 0.3, 0.17, 0.08])
    return truth, repeats.segments_in(rng, truth, 8)


@pytest.mark.parametrize("form", repeats.FORMS, ids=lambda form: form.__name__)
def test_an_unrelated_group_makes_no_segment(form):
    rng = np.random.default_rng(0)
    truth, columns = behaviour(rng)
    table = pa.table(columns | form(rng, ROWS))
    summary = tt.summarize(table, max_leaves=1000)
    assert {name for group in summary.plan.groups for name in group.columns} == {
        *table.column_names
    } - {*columns}
    model = summary.cluster()
    assert model.k == 4 and adjusted_rand_score(truth, model.predict(table)) > 0.95


@pytest.mark.parametrize("seed", range(1, 5))
def test_the_tail_of_a_skewed_amount_is_no_segment(seed):
    rng = np.random.default_rng(seed)
    table = pa.table(behaviour(rng)[1] | repeats.skewed_amounts(rng, ROWS))
    assert tt.summarize(table, max_leaves=1000).cluster().k == 4


@pytest.fixture(scope="module")
def star():
    rng = np.random.default_rng(1)
    truth, columns = behaviour(rng)
    for form in (repeats.places, repeats.loose_measures, repeats.two_left_joins):
        columns |= form(rng, ROWS)
    table = pa.table(columns)
    return truth, table, tt.summarize(table)


@pytest.mark.parametrize("method", ["mixture", "hierarchical"])
def test_several_groups_with_k_given(star, method):
    truth, table, summary = star
    assert adjusted_rand_score(truth, summary.cluster(4, method, starts=2).predict(table)) > 0.9


def test_the_users_weights_win(star):
    table, weights = star[1], dict.fromkeys(["city", "state", "region"], 3)
    model = tt.summarize(table, column_weights=weights).cluster(3, starts=2)
    assert same_split(model.predict(table), table["region"])


def test_the_last_column_of_a_group_counts_in_full(star):
    model = star[2].cluster(2, column_weights={"city": 0, "state": 0}, starts=1)
    assert not any("region" in group.columns for group in model.describe().groups)


def test_k_prototypes_still_counts_every_column(star):
    _, table, summary = star
    model = summary.cluster(1, "kprototypes", column_weights={f"size{j}": 0 for j in range(5)})
    modes = model.centers.to_pylist()[0]
    mismatches = sum(
        value != modes[name] for name in model.columns for value in table[name].to_pylist()
    )
    assert model.evaluate(table)["cost"] == pytest.approx(mismatches / ROWS)


@pytest.mark.parametrize("k", [None, 6])
@pytest.mark.parametrize("noise", [0, 6])
def test_a_group_that_is_the_only_structure_is_the_answer(k, noise):
    rng = np.random.default_rng(2)
    truth = rng.integers(6, size=ROWS)
    others = {f"n{j}": repeats.text(rng.integers(4, size=ROWS)) for j in range(noise)}
    table = pa.table(repeats.segments_in(rng, truth, 8, redrawn=0.02) | others)
    model = tt.summarize(table).cluster(k, starts=2)
    assert model.k == 6 and adjusted_rand_score(truth, model.predict(table)) > 0.99


def test_inspect_describe_and_the_report_show_the_groups(star, tmp_path, capsys):
    _, table, summary = star
    model, said = summary.cluster(4, starts=1), "city, state and region repeat each other"
    model.report(tmp_path / "report.html")
    pq.write_table(table, tmp_path / "star.parquet")
    assert execute(["inspect", str(tmp_path / "star.parquet")]) == 0
    for shown in (
        capsys.readouterr().out,
        str(model.describe()),
        (tmp_path / "report.html").read_text(),
    ):
        assert said in shown and "are missing together" in shown and "are correlated" in shown


def test_the_log_likelihood_is_that_of_the_unweighted_model(star):
    _, table, summary = star
    names = [name for name in table.column_names if not name.startswith("size")]
    model = summary.cluster(1, column_weights=dict.fromkeys({*table.column_names} - {*names}, 0))
    shares = [np.array([*summary.value_counts(name).values()]) / ROWS for name in names]
    assert model.evaluate(table)["log_likelihood"] == pytest.approx(
        sum(p @ np.log(p) for p in shares)
    )
