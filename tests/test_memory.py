"""Long text, wide tables and huge dictionaries stay within the ceiling of the whole process.

The interpreter and its libraries take about 250 of the 400 MB that come on top of `memory`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from long_runs import write
from peak import growth, needs_proc

import tallytree as tt
from benchmarks import awkward
from tallytree.connectors import Request, open_source
from tallytree.connectors.files import decoding

pytestmark = pytest.mark.slow

ROOM = 256 + 150


@needs_proc
@pytest.mark.parametrize(
    ("make", "rows", "name"),
    [
        (awkward.free_text, 40_000, "t.parquet"),
        (awkward.long_values, 60_000, "t.duckdb"),
        (awkward.floats(150), 140_000, "t.parquet"),
        (awkward.dictionaries(1, 2_000_000), 2_000_000, "t.parquet"),
    ],
    ids=["free text", "long values", "floats", "a huge dictionary"],
)
def test_summarizing_and_labelling(tmp_path, make, rows, name):
    table = make(np.random.default_rng(0), rows)
    write(tmp_path / name, table, rows)
    write(tmp_path / f"small-{name}", make(np.random.default_rng(0), 3000))
    job = "tt.summarize({0!r}).cluster(2, starts=1).assign({0!r}, 'l.parquet', overwrite=True)"
    assert growth(job.format(f"small-{name}"), job.format(name), tmp_path) < ROOM


@needs_proc
def test_labelling_against_thousands_of_leaves_builds_no_matrix(tmp_path):
    before = """import numpy, pyarrow, sklearn.cluster
table = pyarrow.table(dict(zip("xy", numpy.random.default_rng(0).random((2, 1_000_000)))))
model = tt.summarize(table[:2000]).cluster(method=sklearn.cluster.AgglomerativeClustering(3))
assert model.info()["n_leaves"] == 2000 and len(set(model.predict(table[:999]))) == 3"""
    assert growth(before, "model.predict(table)", tmp_path) < 60


def test_columns_that_are_decoded_apart_come_together_again(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table = awkward.dictionaries(2, 500_000)(rng, 500_000)
    table = table.append_column(
        "wait", pa.array(rng.integers(99, size=len(table)), pa.duration("s"))
    )
    pq.write_table(table, tmp_path / "t.parquet")
    roles = {"categorical": ["d0"], "exclude": ["d1"], "max_leaves": 32}
    monkeypatch.setattr(decoding, "OPEN_BYTES", 1 << 20)
    apart = tt.summarize(tmp_path / "t.parquet", **roles)
    assert apart.leaves(spread=True) == tt.summarize(table, **roles).leaves(spread=True)
    with open_source(tmp_path / "t.parquet") as source:
        [piece, *_] = source.parts[0].pieces()
        glanced = pa.Table.from_batches(
            piece.batches(Request((*table.column_names,), batch_rows=64))
        )
    assert glanced.to_pydict() == table[: piece.rows].to_pydict()
