"""The same rows come out, and the same sample, however they are stored."""

import tempfile
from itertools import pairwise
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st
from source_reading import count, read, request_for

from tallytree.connectors import open_source
from tallytree.connectors.sampling import windows

words = st.sampled_from([None, "a", "é", 'say "x"', "a,b;c", "two\nlines", "it's", "#", "007"])


@given(st.integers(0, 10**12), st.integers(0, 10**5))
def test_windows_are_disjoint_and_reach_both_ends(total, rows):
    runs = windows(total, rows)
    assert sum(map(len, runs)) == min(total, rows)
    assert all(left.stop <= right.start for left, right in pairwise(runs))
    if min(total, rows) > 1:
        assert (runs[0].start, runs[-1].stop) == (0, total)


@settings(max_examples=10)
@given(st.lists(words, min_size=20, max_size=80), st.data())
def test_storage_changes_nothing(values, data):
    expected = {"n": list(range(len(values))), "word": values}
    table = pa.table(expected, pa.schema({"n": pa.int64(), "word": pa.string()}))
    group, split, start, rows, size = (data.draw(st.integers(1, len(values))) for _ in range(5))
    positions = [position for run in windows(len(values), rows) for position in run]
    with tempfile.TemporaryDirectory() as name, duckdb.connect() as connection:
        folder = Path(name)
        pq.write_table(table, folder / "whole.parquet", row_group_size=group)
        pq.write_table(table[:split], folder / "part1.parquet")
        pq.write_table(table[split:], folder / "part2.parquet", use_dictionary=False)
        pyarrow.csv.write_csv(table, folder / "whole.csv")
        connection.from_arrow(table).create("t")
        for target, options in [
            (table, {}),
            (pyarrow.dataset.dataset(folder / "whole.parquet"), {}),
            (folder / "whole.parquet", {}),
            (folder / "part*", {}),
            (folder / "whole.csv", {}),
            (connection, {"table": "t"}),
            (connection, {"query": "FROM t"}),
            (connection.table("t"), {}),
        ]:
            with open_source(target, **options) as source:
                assert (
                    source.sample(request_for(source), rows).to_pydict()
                    == table.take(positions).to_pydict()
                )
                assert source.sample(request_for(source, []), rows).num_rows == rows
                assert read(source, ["word", "n"], batch_rows=size) == expected
                assert count(source) == len(values)
                if len(source.parts) == 1:
                    assert read(source, start=start) == table[start:].to_pydict()


def test_sources_without_rows_open(tmp_path):
    table = pa.table({"a": pa.array([], pa.string())})
    pq.write_table(table, tmp_path / "a.parquet")
    (tmp_path / "a.csv").write_text("a\n")
    connection = duckdb.connect().execute("CREATE TABLE t (a TEXT)")
    files = [tmp_path / "a.parquet", tmp_path / "a.csv"]
    for target in table, table.to_reader(), connection, connection.table("t"), *files:
        with open_source(target) as source:
            assert source.sample(request_for(source), 10).equals(table)
            assert read(source) == {"a": []}
