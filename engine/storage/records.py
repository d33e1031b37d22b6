"""Dataclasses as documents, and back. Reading one checks each field against its annotation."""

from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from tallytree.errors import require
from tallytree.runtime.arrays import Floats, Ints, Mask

_DTYPES: dict[Any, type] = {Floats: np.float64, Ints: np.int64, Mask: np.bool_}


def as_record(value: Any) -> Any:
    """Unlike `dataclasses.asdict`, it copies no array."""
    if not is_dataclass(value):
        return value
    return {field.name: as_record(getattr(value, field.name)) for field in fields(value)}


def from_record(kind: Any, record: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        [other] = (argument for argument in arguments if argument is not NoneType)
        return None if record is None else from_record(other, record)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{name: from_record(hints[name], own) for name, own in record.items()})
    if origin in (list, tuple):
        require(isinstance(record, list), "lists are lists")
        return origin(from_record(arguments[0], item) for item in record)
    if kind in _DTYPES:
        fits = isinstance(record, np.ndarray) and record.dtype == _DTYPES[kind]
    else:
        fits = record in arguments if origin is Literal else type(record) is (origin or kind)
    require(fits, "fields have their types")
    return record
