"""A column's role and kind, and the one Arrow type in which each kind's values are held."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallytree.errors import TallytreeError
from tallytree.runtime.arrays import Floats

CATEGORICAL, NUMERIC, LEFT_OUT = "categorical", "numeric", "left out"

TYPES = {
    "text": pa.large_string(),
    "integer": pa.int64(),
    "unsigned": pa.uint64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "binary": pa.large_binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}

MICROSECONDS_A_DAY = 86_400e6


@dataclass(frozen=True)
class Column:
    name: str
    role: str
    kind: str
    """A key of TYPES, or "nested"."""

    reason: str = ""
    chosen: bool = False
    """Whether the user named it, so that it counts even while it is constant."""

    is_id: bool = False
    """Whether its values seem to name single rows, so that it can go beside their labels."""


@dataclass(frozen=True)
class Plan:
    """What is done with each column of a source."""

    columns: tuple[Column, ...]
    weight: str | None = None
    """The column of row weights."""

    column_weights: Mapping[str, float] = field(default_factory=dict)
    """1 where absent. A column of weight 0 is tallied for descriptions, and shapes nothing."""

    def having(self, role: str) -> list[Column]:
        return [column for column in self.columns if column.role == role]

    def weights(self, role: str) -> Floats:
        return np.array([float(self.column_weights.get(c.name, 1)) for c in self.having(role)])

    @property
    def read(self) -> tuple[str, ...]:
        """The names that a scan reads."""
        names = [column.name for column in self.columns if column.role != LEFT_OUT]
        return (*names, *([] if self.weight is None else [self.weight]))


def kind_of(arrow: pa.DataType) -> str:
    types = pa.types
    if types.is_dictionary(arrow) or types.is_run_end_encoded(arrow):
        return kind_of(arrow.value_type)
    if isinstance(arrow, pa.BaseExtensionType):
        return kind_of(arrow.storage_type)
    binary = (types.is_binary, types.is_large_binary, types.is_binary_view)
    for kind, matches in (
        ("nested", types.is_nested(arrow) or types.is_interval(arrow)),
        ("boolean", types.is_boolean(arrow)),
        ("unsigned", types.is_uint64(arrow)),
        ("integer", types.is_integer(arrow) or (types.is_decimal(arrow) and arrow.scale == 0)),
        ("float", types.is_floating(arrow) or types.is_decimal(arrow) or types.is_duration(arrow)),
        ("date", types.is_date(arrow)),
        ("timestamp", types.is_timestamp(arrow)),
        ("binary", any(test(arrow) for test in binary) or types.is_fixed_size_binary(arrow)),
    ):
        if matches:
            return kind
    return "text"


def plain(array: pa.Array) -> pa.Array:
    """Undo the wrappers and rare types that Arrow's kernels do not take."""
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if pa.types.is_run_end_encoded(array.type):
        return plain(pc.run_end_decode(array))
    if pa.types.is_duration(array.type):
        per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[array.type.unit]
        return pc.divide(array.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    if pa.types.is_float16(array.type):
        return array.cast(pa.float32())
    if pa.types.is_decimal(array.type):
        # Arrow's direct cast can miss the nearest double, which a database would give.
        text = array.cast(pa.string())
        return text.cast(pa.float64()) if array.type.scale else text
    return array


def as_values(array: pa.Array, column: Column) -> pa.Array:
    """Values as categories of the column's kind. NaN is null, and -0.0 is 0.0."""
    array = plain(array)
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, pc.add(array.cast(pa.float64()), 0.0))
    try:
        return array.cast(TYPES[column.kind], safe=column.kind != "timestamp")
    except pa.ArrowException as error:
        raise _mismatch(column, array, error) from None


def as_numbers(array: pa.Array, column: Column) -> Floats:
    """Doubles, with NaN for null. Dates and timestamps are days since 1970."""
    array = plain(array.dictionary_decode() if pa.types.is_dictionary(array.type) else array)
    try:
        if column.kind in ("date", "timestamp"):
            ticks = array.cast(TYPES["timestamp"], safe=False).cast(pa.int64())
            array = pc.divide(ticks.cast(pa.float64(), safe=False), MICROSECONDS_A_DAY)
        numbers: Floats = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise _mismatch(column, array, error) from None
    return numbers


def _mismatch(column: Column, array: pa.Array, error: Exception) -> TallytreeError:
    wanted = "numbers" if column.role == NUMERIC else f"{column.kind} values"
    return TallytreeError(
        f"Column {column.name!r} holds {array.type} values that cannot be read as {wanted} "
        f"({str(error)[:200]!r}). Correct the column, or give it another role."
    )
