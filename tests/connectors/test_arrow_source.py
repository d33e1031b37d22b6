import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from source_reading import read, refused, request_for

from tallytree.connectors import open_source


def test_pandas_nulls_mixed_values_and_names():
    frame = pd.DataFrame(
        {
            "text": pd.Series([None, np.nan, pd.NA, "", "NA"], dtype=object),
            "mixed": [1, "one", None, 2.5, np.nan],
            7: pd.Categorical(["a", "b", None, "a", "a"]),
            "kinds": pd.Categorical([1, "b", None, 1, 1]),
            "sparse": pd.arrays.SparseArray([0, 0, 1, 0, 0]),
        }
    ).set_axis(pd.Index(list("vwxyz"), name="key"))
    assert read(frame) == {
        "text": [None, None, None, "", "NA"],
        "mixed": ["1", "one", None, "2.5", None],
        "7": ["a", "b", None, "a", "a"],
        "kinds": ["1", "b", None, "1", "1"],
        "sparse": [0, 0, 1, 0, 0],
    }
    assert pa.types.is_dictionary(open_source(frame).schema.field("7").type)


@pytest.mark.parametrize(
    "frame", [pd.DataFrame({"n": [1], "z": [1j]}), pl.DataFrame({"n": [1], "z": [object()]})]
)
def test_an_unusable_column_matters_only_when_requested(frame):
    assert read(frame, ["n"]) == {"n": [1]}
    with refused("column 'z'"):
        read(frame)


def test_duplicate_names_are_refused():
    with refused("more than one column named '1'"):
        open_source(pd.DataFrame([[1, 2]], columns=[1, "1"]))


def test_polars_is_rereadable_and_has_no_views():
    expected = {"text": ["a", None], "kind": ["x", "y"]}
    source = open_source(pl.DataFrame(expected, schema_overrides={"kind": pl.Categorical}))
    assert source.schema.field("text").type == pa.large_string()
    assert source.rereadable
    assert read(source) == read(source) == expected
    assert open_source(source) is source


def test_a_stream_is_sampled_without_loss_and_read_once():
    reader = pa.table({"n": range(100)}).to_reader(7)
    source = open_source(reader)
    assert not source.rereadable
    for rows in 10, 30, 5:
        assert source.sample(request_for(source), rows)["n"].to_pylist() == [*range(rows)]
    assert read(source) == {"n": [*range(100)]}
    for again in source, reader:
        with refused("used up"):
            read(again)


def test_a_stream_that_breaks_is_explained():
    batch = pa.record_batch({"n": [1]})

    def produce():
        yield batch
        raise ConnectionError("the server\nwent away")

    with refused("the server went away"):
        read(pa.RecordBatchReader.from_batches(batch.schema, produce()))


def test_a_single_column_is_not_a_table():
    with refused("named columns"):
        open_source(pl.Series([1, 2]))
