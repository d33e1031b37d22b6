"""Reads a source as the engine does, and checks the contract on the way."""

from contextlib import contextmanager

import pyarrow as pa
import pytest

from tallytree.connectors import Request, open_source
from tallytree.errors import TallytreeError


def request_for(source, columns=None, batch_rows=65_536):
    columns = tuple(source.schema.names if columns is None else columns)
    return Request(columns, frozenset(columns), batch_rows)


def batches(source, request, start=0):
    for part in source.parts:
        for piece in part.pieces(start):
            for batch in piece.batches(request):
                assert tuple(batch.schema.names) == request.columns
                assert batch.num_rows <= request.batch_rows
                for field in batch.schema:
                    assert _values(field.type) == _values(source.schema.field(field.name).type)
                yield batch


def read(target, columns=None, *, start=0, batch_rows=65_536, **options):
    """The rows as {column: list of values}."""
    source = open_source(target, **options)
    try:
        request = request_for(source, columns, batch_rows)
        found = {name: [] for name in request.columns}
        for batch in batches(source, request, start):
            for name, column in zip(request.columns, batch.columns, strict=True):
                found[name] += column.cast(_values(column.type)).to_pylist()
        return found
    finally:
        if source is not target:
            source.close()


def count(source):
    return sum(batch.num_rows for batch in batches(source, Request(())))


def fingerprint(target, columns=None, **options):
    with open_source(target, **options) as source:
        return source.parts[0].fingerprint(columns or source.schema.names)


@contextmanager
def refused(pattern):
    with pytest.raises(TallytreeError, match=pattern) as caught:
        yield
    assert str(caught.value).isprintable()


def _values(kind):
    return kind.value_type if pa.types.is_dictionary(kind) else kind
