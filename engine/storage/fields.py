"""The pieces that summaries and models both store. Reading one checks its type and shape."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tallytree.encoding.columns import CATEGORICAL, LEFT_OUT, NUMERIC, TYPES, Column, Plan
from tallytree.encoding.scale import Scale
from tallytree.errors import require
from tallytree.storage.envelope import Document

_AS_INTEGERS = {"date": pa.int32(), "timestamp": pa.int64()}


def array(value: Any, dtype: Any, *shape: int | None) -> NDArray[Any]:
    """An array of the given type and shape; None stands for any length."""
    require(isinstance(value, np.ndarray) and value.dtype == dtype, "arrays have their type")
    fits = all(wanted in (None, side) for wanted, side in zip(shape, value.shape, strict=True))
    require(fits, "arrays have their shape")
    return np.asarray(value)


def count(value: Any) -> int:
    require(type(value) is int and 0 <= value < 2**63, "counts are whole and not negative")
    return int(value)


def text(value: Any) -> str:
    require(isinstance(value, str), "names are text")
    return str(value)


def values_record(values: pa.Array, column: Column) -> list[Any]:
    return list(values.cast(_AS_INTEGERS.get(column.kind, values.type)).to_pylist())


def values_from(record: list[Any], column: Column) -> pa.Array:
    kind = TYPES[column.kind]
    require(isinstance(record, list), "values are a list")
    return pa.array(record, _AS_INTEGERS.get(column.kind, kind)).cast(kind)


def plan_record(plan: Plan) -> Document:
    columns = [asdict(column) for column in plan.columns]
    return {"columns": columns, "weight": plan.weight, "column_weights": dict(plan.column_weights)}


def plan_from(record: Document) -> Plan:
    columns = tuple(Column(**column) for column in record["columns"])
    require(len({text(column.name) for column in columns}) == len(columns), "names differ")
    for column in columns:
        text(column.reason)
        used = column.role in (CATEGORICAL, NUMERIC) and column.kind in TYPES
        require(used or column.role == LEFT_OUT, "columns have a known role and kind")
    weights = {name: float(weight) for name, weight in record["column_weights"].items()}
    require(all(0 <= weight <= 1e6 for weight in weights.values()), "weights are in range")
    return Plan(columns, None if record["weight"] is None else text(record["weight"]), weights)


def scale_from(record: Document, columns: int) -> Scale:
    scale = Scale(*(array(record[name], np.float64, columns) for name in Scale._fields))
    finite = np.isfinite([scale.centre, scale.spread, scale.gain, scale.ties]).all()
    require(finite and (scale.spread > 0).all() and (scale.knee > 0).all(), "the scale is usable")
    return scale
