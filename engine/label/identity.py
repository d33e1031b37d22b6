"""What labels carry, so that they can be joined back: a key, else a position, else the row."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from tallytree.connectors import Piece, Request, Source
from tallytree.connectors.columns import value_type
from tallytree.connectors.sinks.exact import conformed, has_nanoseconds
from tallytree.connectors.source import FILE, ROW
from tallytree.encoding.columns import LEFT_OUT, Plan
from tallytree.encoding.planning import ASKED, make_plan
from tallytree.errors import TallytreeError
from tallytree.leaves.reduced import free_name
from tallytree.scan.reading import all_pieces


@dataclass(frozen=True)
class Carried:
    fields: dict[str, pa.Field]
    """By the name in the output, the column of the batches."""

    @staticmethod
    def of(source: Source, plan: Plan, keep: Sequence[str] | None) -> "Carried":
        names = keep if keep is not None else _key(source, plan)
        if keep is not None or names:
            fields = {name: source.as_written(name) for name in names}
        elif source.numbered:
            taken, files = source.schema.names, source.parts[0].key is not None
            fields = (
                {
                    free_name("file", taken): pa.field(
                        FILE, pa.dictionary(pa.int32(), pa.string()), nullable=False
                    )
                }
                if files
                else {}
            )
            fields[free_name("row", taken)] = pa.field(ROW, pa.int64())
        else:
            fields = {name: source.as_written(name) for name in source.schema.names}
        return Carried(fields)

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.fields.values()]

    @property
    def stored(self) -> list[str]:
        """The columns that the source itself gives."""
        return [name for name in self.columns if name not in (FILE, ROW)]

    def check_fit(self, source: Source, held: pa.Schema) -> None:
        """Refuse, in a pass of their own, times that are finer than the output's types."""
        narrowed = {
            field.name: held.field(name)
            for name, field in self.fields.items()
            if has_nanoseconds(value_type(field.type))
            and not has_nanoseconds(held.field(name).type)
        }
        for piece in all_pieces(source) if narrowed and source.rereadable else ():
            for batch in piece.batches(Request(tuple(narrowed))):
                conformed(batch, pa.schema(narrowed.values()))

    def pieces(self, source: Source) -> Iterator[Piece]:
        return source.numbered_pieces() if ROW in self.columns else all_pieces(source)


def _key(source: Source, plan: Plan) -> list[str]:
    """The first column that looks like an ID, and proves to name each row once."""
    if not source.rereadable:
        return []
    known = {column.name: column for column in plan.columns}
    ids = {name for name, column in known.items() if column.is_id}
    unseen = [
        name
        for name in source.schema.names
        if name not in known or (known[name].role == LEFT_OUT and known[name].reason in ASKED)
    ]
    # A column may have been left out because it cannot be read.
    with suppress(TallytreeError):
        others = [name for name in source.schema.names if name not in unseen]
        ids |= (
            {c.name for c in make_plan(source, exclude=others).columns if c.is_id}
            if unseen
            else ids
        )
    return next(([n] for n in source.schema.names if n in ids and _is_unique(source, n)), [])


def _is_unique(source: Source, name: str) -> bool:
    from tallytree.connectors.duckdb.database import querying, scratch_cursor, stream

    field = source.as_written(name)
    schema = pa.schema([("id", value_type(field.type))])
    request = Request((field.name,))
    batches = (
        pa.record_batch([batch.column(0).cast(schema.types[0])], schema)
        for piece in all_pieces(source)
        for batch in piece.batches(request)
    )
    first = list(islice(batches, 1))
    if any(pc.count_distinct(batch.column(0)).as_py() < len(batch) for batch in first):
        return False
    reader = pa.RecordBatchReader.from_batches(schema, chain(first, batches))
    # A sort spills within so little memory, where DuckDB's count of distinct values fails.
    with querying(source.label), scratch_cursor(128) as cursor:
        last = None
        for batch in filter(len, stream(cursor.from_arrow(reader).order("id"), request.batch_rows)):
            ids = batch.column(0)
            if ids.null_count or ids[0] == last or pc.equal(ids[1:], ids[:-1]).true_count:
                return False
            last = ids[-1]
    return True
