"""Matching a table's fields, at any depth, with those of a data file.

A file keeps the names and the fields that the table had when it was written.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

_FIELD_ID = b"PARQUET:field_id"


class TableField(NamedTuple):
    """A column, or a field inside one."""

    id: int | None
    names: tuple[str, ...]
    """What it is called in a file that has no IDs."""

    default: Any = None
    """Its value in a file that lacks it."""

    children: Sequence["TableField"] = ()
    """A struct's fields, a list's element, or a map's key and value."""

    def read(self, array: pa.Array, stored: pa.DataType, wanted: pa.DataType) -> pa.Array:
        """A file's values with the table's fields. `stored` is their type in the file's footer."""
        if not self.children:
            return array
        if array.null_count == len(array):
            return pa.nulls(len(array), wanted)
        nulls = array.is_null() if array.null_count else None
        if pa.types.is_struct(wanted):
            siblings = StoredFields(stored)
            members = [
                pa.array([child.default], field.type).take(np.zeros(len(array), np.int32))
                if (place := siblings.place_of(child)) is None
                else child.read(array.field(place), stored[place].type, field.type).cast(field.type)
                for child, field in zip(self.children, wanted, strict=True)
            ]
            return pa.StructArray.from_arrays(members, fields=[*wanted], mask=nulls)
        if pa.types.is_fixed_size_list(array.type):
            array = array.cast(pa.list_(array.type.value_field))
        offsets = pa.array(array.offsets.to_numpy())  # Those of a slice cannot go with a mask.
        if pa.types.is_map(wanted):
            key, value = self.children
            keys = key.read(array.keys, stored.key_type, wanted.key_type)
            values = value.read(array.items, stored.item_type, wanted.item_type)
            return pa.MapArray.from_arrays(offsets, keys, values, mask=nulls)
        items = self.children[0].read(array.values, stored.value_type, wanted.value_type)
        return pa.LargeListArray.from_arrays(offsets, items, mask=nulls)


class StoredFields:
    """The columns of a data file, or the fields of one of its structs."""

    def __init__(self, fields: Iterable[pa.Field]) -> None:
        self.fields = [*fields]
        self._by_name = {field.name: place for place, field in enumerate(self.fields)}
        self._by_id = {
            int(field.metadata[_FIELD_ID]): place
            for place, field in enumerate(self.fields)
            if _FIELD_ID in (field.metadata or ())
        }

    def place_of(self, wanted: TableField) -> int | None:
        if self._by_id and wanted.id is not None:
            return self._by_id.get(wanted.id)
        return next((self._by_name[name] for name in wanted.names if name in self._by_name), None)
