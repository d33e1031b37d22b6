"""CLICK finds what worked examples, a brute-force search and planted tables say it should."""

import naive_click as naive
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tallytree as tt
from benchmarks.boxes import planted_boxes
from tallytree.label import boxes as passes

PLAIN = {"method": "click", "minsup": None, "expand": False}
TEN = ["111", "232", "233", "211", "233", "333", "211", "111", "321", "211"]


def lossless(table, **options):
    names = [name for name in table.column_names if name not in ("class", "w")]
    return tt.summarize(
        table, columns=names, categorical=names, rule="paper", max_leaves=16_384, **options
    )


def short(rule):
    return "".join(name + "".join(values) for name, values in rule.conditions.items())


@pytest.mark.parametrize(
    ("rows", "alpha", "clusters"),
    [
        (6, 1, {"a12b1c1": 2, "a23b3c3": 3, "a2b3c23": 3, "a2b13": 4, "a2c123": 4}),
        (10, 1.5, {"a12b1c1": 5, "a2b3c3": 2, "a2b13": 6, "a2c13": 5}),
        (10, 2.5, {"a2b1c1": 3, "a2b13": 6, "b3c3": 3}),
    ],
)
def test_the_ten_worked_rows(rows, alpha, clusters):
    table = pa.Table.from_pylist([dict(zip("abc", row, strict=True)) for row in TEN[:rows]])
    model = lossless(table).cluster(alpha=alpha, **PLAIN)
    assert {short(rule): rule.support for rule in model.rules} == clusters
    assert model.k == len(clusters)


@pytest.mark.parametrize(
    ("name", "alpha", "subspace", "figures"),
    [
        ("mushroom", 0.1, False, (2858, 478, 150, 724)),
        ("mushroom", 0.4, False, (2203, 123, 23, 3356)),
        ("mushroom", 2, True, (1032, 201, 171, 36)),
        ("votes", 0.1, False, (850, 24, 18, 88)),
        ("votes", 2, True, (243, 35, 35, 48)),
        ("kr_vs_kp", 1, True, (953, 15, 15, 670)),
    ],
)
def test_known_figures_on_public_tables(shared, name, alpha, subspace, figures):
    table = pq.read_table(shared / "data" / f"{name}.parquet")
    model = lossless(table).cluster(alpha=alpha, subspace=subspace, **PLAIN)
    info, outside = model.info(), np.count_nonzero(model.predict(table) < 0)
    assert (info["edges"], info["cliques"], model.k, outside) == figures
    assert info["exact"]


@st.composite
def small_tables(draw):
    """Rows near a few patterns, so that pairs are often dense where larger boxes are not."""
    sizes = draw(st.sampled_from([(3, 3), (4, 3, 3), (3, 3, 2, 2), (2,) * 5, (3, 2, 2, 2, 2)]))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    count = draw(st.integers(4, 30))
    patterns = rng.integers(sizes, size=(draw(st.integers(2, 8)), len(sizes)))
    cells = patterns[rng.integers(len(patterns), size=count)]
    cells = np.where(rng.random(cells.shape) < 0.3, rng.integers(sizes, size=cells.shape), cells)
    return [{f"c{j}": str(cell) for j, cell in enumerate(row)} for row in cells]


ALPHAS = st.sampled_from([0.3, 0.6, 0.8, 1, 1.1, 1.25, 1.5, 2])


def assert_rules(model, boxes, rows):
    assert sorted(map(sorted, map(naive.box_of, model.rules))) == sorted(map(sorted, boxes))
    for rule in model.rules:
        assert rule.support == naive.support(naive.box_of(rule), rows)
        assert rule.lift == pytest.approx(float(naive.lift(naive.box_of(rule), rows)))


@settings(max_examples=120)
@given(small_tables(), ALPHAS, st.booleans())
def test_cliques_and_expansion_equal_brute_force(rows, alpha, subspace):
    summary = lossless(pa.Table.from_pylist(rows))
    edges, cliques, dense, expanded = naive.click(rows, alpha, subspace)
    for expand, boxes in ((False, dense), (True, expanded)):
        options = PLAIN | {"alpha": alpha, "subspace": subspace, "expand": expand}
        if not boxes:
            with pytest.raises(tt.TallytreeError, match="no dense box"):
                summary.cluster(**options)
            continue
        model = summary.cluster(**options)
        assert_rules(model, boxes, rows)
        assert (model.info()["edges"], model.info()["cliques"]) == (edges, len(cliques))


@given(small_tables(), st.sampled_from([0.6, 0.8, 1]), st.sampled_from([0.05, 0.2]))
def test_refine_makes_a_coarse_summary_exact(rows, alpha, minsup):
    table = pa.Table.from_pylist(rows)
    options = {"method": "click", "alpha": alpha, "expand": True, "minsup": minsup}
    coarse = tt.summarize(table, categorical=table.column_names, max_leaves=2)
    model = coarse.cluster(**options).refine(table)
    assert_rules(model, naive.click(rows, alpha, True)[3], rows)
    assert model.rules == lossless(table).cluster(**options).rules


@given(small_tables(), st.sampled_from([0.8, 1]), st.sampled_from([0.05, 0.125, 0.25]))
def test_merged_boxes_share_rows_and_the_largest_cluster_can_take_no_more(rows, alpha, minsup):
    model = lossless(pa.Table.from_pylist(rows)).cluster(method="click", alpha=alpha, minsup=minsup)
    assert_rules(model, naive.click(rows, alpha, True)[2], rows)

    def share(rules):
        boxes = [naive.box_of(rule) for rule in rules]
        return sum(not any(naive.failures(box, row) for box in boxes) for row in rows) / len(rows)

    clusters = [[rule for rule in model.rules if rule.cluster == c] for c in range(model.k)]
    assert all(share(rules) >= minsup for rules in clusters if len(rules) > 1)
    for rules in clusters:
        later = [other for other in clusters if other[0].support < rules[0].support]
        assert all(share([*rules, rule]) < minsup for other in later for rule in other)


@given(small_tables())
def test_weights_equal_repeated_rows(rows):
    table, times = pa.Table.from_pylist(rows), np.arange(len(rows)) % 3 + 1
    weighted, options = table.append_column("w", [times]), {"method": "click", "alpha": 0.9}
    repeated = lossless(table.take(np.repeat(np.arange(len(rows)), times)))
    model = lossless(weighted, weight="w").cluster(expand=True, **options)
    assert model.rules == repeated.cluster(expand=True, **options).rules
    assert model.refine(weighted).rules == model.rules


@pytest.fixture(scope="module")
def mushroom(shared):
    table = pq.read_table(shared / "data" / "mushroom.parquet")
    names = [name for name in table.column_names if name != "class"]
    return table, lossless(table), tt.summarize(table, columns=names, max_leaves=512)


@pytest.mark.parametrize("options", [{}, {"expand": True}, {"minsup": None}])
def test_mushroom_on_512_leaves_is_close_to_the_entire_table(mushroom, options):
    table, *summaries = mushroom
    entire, reduced = (s.cluster(method="click", alpha=2, **options) for s in summaries)
    scores = [model.evaluate(table, "class") for model in (entire, reduced)]
    for figure in ("unlabelled_share", "purity"):
        assert scores[1][figure] == pytest.approx(scores[0][figure], abs=0.02)
    assert not reduced.info()["exact"]
    refined = reduced.refine(table)
    assert refined.rules == entire.rules
    assert np.array_equal(refined.predict(table), entire.predict(table))


def test_refine_takes_more_passes_or_refuses_when_rows_do_not_fit(monkeypatch):
    cells = np.random.default_rng(0).integers(3, size=(7, 200))
    table = pa.table({f"c{j}": line.astype(str) for j, line in enumerate(cells)})
    model = lossless(table).cluster(method="click", alpha=1.1, minsup=None, expand=True)
    assert model.info()["dense"] < model.info()["cliques"]
    monkeypatch.setattr(passes, "MOST_KINDS", 100)
    assert model.refine(table).rules == model.rules
    monkeypatch.setattr(passes, "MOST_KINDS", 2)
    with pytest.raises(tt.TallytreeError, match=r"in memory while expanding.*expand=False"):
        model.refine(table)


@pytest.mark.parametrize("seed", range(3))
def test_planted_boxes_are_recovered_with_no_alpha_given(seed, caplog):
    population, planted = planted_boxes(seed)
    table = population.table(200_000, seed)
    model = tt.summarize(table, exclude=["truth"]).cluster(method="click")
    assert f"Chose alpha={model.info()['alpha']:g}" in caplog.text
    for found in (model, model.refine(table)):
        assert all(box in [rule.conditions for rule in found.rules] for box in planted)
        assert found.k <= 20
        assert found.evaluate(table, "truth")["purity"] > 0.95
