"""Data frames as Arrow tables, a column at a time, so that a bad column spoils only itself."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tallytree.connectors.arrow.tables import ReopenedSource, TableSource
from tallytree.connectors.failures import cause_of, explained

_REFUSALS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def open_pandas(frame: Any) -> TableSource:
    """The frame's columns under their names as text. Its index is left out."""
    return _open(frame.items(), _from_pandas, "the pandas DataFrame")


def open_polars(frame: Any) -> TableSource:
    return _open(((series.name, series) for series in frame), _from_polars, "the polars DataFrame")


def open_lazy(frame: Any, where: str | None) -> ReopenedSource:
    """A polars LazyFrame, which streams only the needed columns, and filters by itself."""
    label, polars = "the polars LazyFrame", sys.modules["polars"]

    def read(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        chosen = frame.select(polars.nth([schema.get_field_index(name) for name in names]))
        for part in chosen.collect_batches(chunk_size=16_384):
            yield from pa.RecordBatchReader.from_stream(part)

    with explained(f"Cannot read {label}", "Check that it can be collected.", (Exception,)):
        frame = frame if where is None else frame.filter(polars.sql_expr(where))
        schema = pa.table(polars.DataFrame(schema=frame.collect_schema())).schema
    return ReopenedSource(read, schema, label)


def _open(
    columns: Iterable[tuple[object, Any]], convert: Callable[[Any], Any], label: str
) -> TableSource:
    names, arrays, problems = [], [], {}
    for key, series in columns:
        name = str(key)
        try:
            array = convert(series)
        except _REFUSALS as error:
            array = pa.nulls(len(series))
            problems[name] = (
                f"Cannot read column {name!r} of {label}: {cause_of(error)}. Convert it to text "
                "or numbers, or leave it out."
            )
        names.append(name)
        arrays.append(array)
    return TableSource(pa.Table.from_arrays(arrays, names=names), label, problems)


def _from_pandas(series: Any) -> pa.Array | pa.ChunkedArray:
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    if hasattr(series, "cat") and series.cat.categories.inferred_type == "interval":
        series = series.cat.rename_categories(str)
    return as_arrow(series)


def as_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """A NumPy array or a pandas series. Values of mixed types, such as 1 and "one", become text."""
    try:
        return pa.array(values, from_pandas=True)
    except _REFUSALS:
        if values.dtype.kind != "O":
            raise
    objects = np.asarray(values, object)
    if pandas := sys.modules.get("pandas"):  # Its NA cannot be compared, even with itself.
        missing = pandas.isna(objects)
    else:
        missing = np.equal(objects, np.array(None)) | (objects != objects)
    return pa.array(np.frompyfunc(str, 1, 1)(objects), pa.large_string(), mask=missing)


def _from_polars(series: Any) -> pa.ChunkedArray:
    if str(series.dtype) == "Object":  # It would be exported as the objects' addresses.
        raise TypeError("it holds Python objects")
    return pa.chunked_array(series)
