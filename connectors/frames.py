"""Data frames as Arrow tables, a column at a time, so that a bad column spoils only itself."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from tallytree.connectors.arrow import TableSource
from tallytree.connectors.failures import cause_of

_REFUSALS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def open_pandas(frame: Any) -> TableSource:
    """The frame's columns under their names as text. Its index is left out."""
    return _open(frame.items(), _from_pandas, "the pandas DataFrame")


def open_polars(frame: Any) -> TableSource:
    return _open(((series.name, series) for series in frame), _from_polars, "the polars DataFrame")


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
    try:
        return pa.array(series, from_pandas=True)
    except _REFUSALS:
        if series.dtype.kind != "O":
            raise
        # Values of mixed types, such as 1 and "one", are categories all the same.
        return pa.array(series.astype(object).astype(str).mask(series.isna()), pa.large_string())


def _from_polars(series: Any) -> pa.ChunkedArray:
    if str(series.dtype) == "Object":  # It would be exported as the objects' addresses.
        raise TypeError("it holds Python objects")
    return pa.chunked_array(series)
