"""pandas frames as Arrow tables, a column at a time, so that a bad column spoils only itself."""

from typing import Any

import pyarrow as pa

from tallytree.connectors.arrow import TableSource
from tallytree.connectors.failures import cause_of

_LABEL = "the pandas DataFrame"
_REFUSALS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def open_frame(frame: Any) -> TableSource:
    """The frame's columns under their names as text. Its index is left out."""
    names, arrays, problems = [], [], {}
    for key, series in frame.items():
        name = str(key)
        try:
            array = _convert(series)
        except _REFUSALS as error:
            array = pa.nulls(len(series))
            problems[name] = (
                f"Cannot read column {name!r} of {_LABEL}: {cause_of(error)}. Convert it with "
                "astype(str), or leave it out."
            )
        names.append(name)
        arrays.append(array)
    return TableSource(pa.Table.from_arrays(arrays, names=names), _LABEL, problems)


def _convert(series: Any) -> pa.Array | pa.ChunkedArray:
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    try:
        return pa.array(series, from_pandas=True)
    except _REFUSALS:
        if series.dtype.kind != "O":
            raise
        # Values of mixed types, such as 1 and "one", are categories all the same.
        return pa.array(series.astype(object).astype(str).mask(series.isna()), pa.large_string())
