"""A method is one file and one line, and then does all that the others do."""

import duckdb
import pyarrow as pa
import pytest

import tallytree as tt
from tallytree.cluster import methods

TOY = '''
import numpy as np

from tallytree.cluster.method import Method
from tallytree.cluster.problem import Fit
from tallytree.cluster.prototypes import Prototypes


def fit(problem, k, options, lightest=False):
    """The k heaviest leaves are the centres."""
    chosen = np.argsort(problem.weight if lightest else -problem.weight)[:k]
    solution = Prototypes(problem).converge(problem.sufficient[chosen].toarray(), rounds=1)
    return Fit(solution.scorer, np.arange(k), solution.group)


METHOD = Method("heaviest", fit, objective="cost")
'''


def test_a_toy_method_saves_labels_describes_and_writes_sql(tmp_path, monkeypatch):
    (tmp_path / "heaviest.py").write_text(TOY)
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    monkeypatch.setattr(methods, "NAMES", (*methods.NAMES, "heaviest"))
    kinds = ["aax"] * 5 + ["bby"] * 3 + ["aay"]
    rows = pa.table({name: [kind[j] for kind in kinds] for j, name in enumerate("pqr")})
    summary = tt.summarize(rows)

    summary.cluster(2, "heaviest").save(tmp_path / "toy.model")
    model = tt.load(tmp_path / "toy.model")
    labels = [0] * 5 + [1] * 3 + [0]
    assert model.method == "heaviest" and model.predict(rows).tolist() == labels
    assert [label for *_, label in duckdb.sql(model.to_sql("rows")).fetchall()] == labels
    assert [segment.name for segment in model.describe().segments] == ["p = a", "p = b"]
    assert model.evaluate(rows)["cost"] == pytest.approx(1 / 9)
    model.report(tmp_path / "toy.html")
    assert "heaviest" in (tmp_path / "toy.html").read_text("utf-8")
    with pytest.raises(tt.TallytreeError, match="Did you mean 'lightest'"):
        summary.cluster(2, "heaviest", lightets=True)
