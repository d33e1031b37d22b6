"""What the tests of long runs and of the command line share."""

import signal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tallytree as tt
from benchmarks import planted

SMALL = {"max_leaves": 64, "exclude": ["id", "truth"]}


def customers(rows, seed=0, first_id=0):
    """Six planted segments in text and numeric columns, with an ID."""
    table = planted.mixed().table(rows, seed).select(["c0", "c1", "c2", "x1", "x2", "truth"])
    table = table.cast(
        pa.schema((c.name, getattr(c.type, "value_type", c.type)) for c in table.schema)
    )
    return table.add_column(0, "id", pa.array(range(first_id, first_id + rows)))


def write(path, table, group_rows=7000):
    """To Parquet, or to the table `sales` of a DuckDB file."""
    if path.suffix == ".duckdb":
        with duckdb.connect(path) as connection:
            connection.from_arrow(table).create("sales")
    else:
        path.parent.mkdir(exist_ok=True)
        pq.write_table(table, path, row_group_size=group_rows)
    return path


def execute(database, sql):
    with duckdb.connect(database) as connection:
        return connection.execute(sql).fetchall()


def assert_holds(summary, table):
    """Every row is counted once, by DuckDB's count."""
    summary.check()
    rows = duckdb.from_arrow(table)
    assert summary.n_rows == len(table)
    for name in "c0", "c1", "c2":
        assert summary.value_counts(name) == dict(rows.aggregate(f"{name}, count(*)").fetchall())
    assert summary.moments("x1").mean == pytest.approx(rows.mean("x1").fetchall()[0][0], rel=1e-9)


def assert_same(summary, other):
    assert summary.leaves(spread=True).equals(other.leaves(spread=True))


def interrupt(function, *arguments, after, **options):
    """Call `function`, and press Ctrl-C once it has done that many rows."""

    def progress(done, _):
        if done >= after:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        function(*arguments, progress=progress, **options)


def refused(pattern):
    return pytest.raises(tt.TallytreeError, match=pattern)
