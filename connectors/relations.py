"""Reads any DuckDB relation as Arrow batches, a sample or a fingerprint."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import pyarrow as pa

from tallytree.connectors.columns import Columns, declare, refuse_duplicates, rows_per_batch
from tallytree.connectors.database import Relation, identifier, querying, stream
from tallytree.connectors.sampling import gather, windows
from tallytree.connectors.source import Part, Piece, Request, Source
from tallytree.errors import TallytreeError

Opener = Callable[[int], AbstractContextManager[Relation]]
"""Lends the relation for one query that reads this many columns."""

POSITION = "row_number() OVER () - 1"
_SAMPLE_REACH = 10_000_000  # Rows can be reached only by computing all before them.
_AS_TEXT = {"UHUGEINT", "BIGNUM", "VARINT", "BIT", "VARIANT"}  # Arrow gets these wrong, or raw.


class RelationSource(Source, Part):
    """A view, query or relation: one part, which is read from its start by one query."""

    inputs: Sequence[tuple[str | None, str | None, str]] = ()
    """The tables that it reads, which no sink may replace: (home, schema, name), None for any."""

    _hidden: tuple[str, ...] = ()

    def __init__(self, opener: Opener, label: str, on_close: Callable[[], None]) -> None:
        self.label = label
        self.parts = [self]
        self._open = opener
        self._on_close = on_close
        self._position = POSITION
        with querying(label), opener(0) as relation:
            # DuckDB does not tell names apart by case.
            refuse_duplicates(map(str.lower, relation.columns), label)
            types = zip(relation.columns, map(str, relation.types), strict=True)
            self._expressions = {name: _readable(name, kind) for name, kind in types}
            names = [name for name in relation.columns if name not in self._hidden]
            empty = relation.project(self._select(names)).limit(0)
            self.schema = declare(empty.to_arrow_table().schema, label)
        self._columns = Columns(label, self.schema)

    def pieces(self, start: int = 0) -> Sequence[Piece]:
        return [RelationPiece(self, skip=start)]

    def sample(self, request: Request, rows: int) -> pa.Table:
        self._columns.check(request.columns)
        with querying(self.label), self._open(len(request.columns)) as relation:
            selected = relation.project(self._select(request.columns)).limit(_SAMPLE_REACH)
            ((total,),) = selected.aggregate("count(*)").fetchall()
            picked = stream(pick(selected, windows(total, rows)), rows_per_batch(request))
            batches = [self._conform(batch, request) for batch in picked]
        return gather(batches, self._columns, request)

    def fingerprint(self, columns: Sequence[str]) -> str | None:
        if self.key is None:
            return None
        self._columns.check(columns)
        names = sorted(columns)
        terms = [self._position if self.resumable else "0", *map(identifier, names)]
        with querying(self.label), self._open(len(names)) as relation:
            # The outer hash mixes a row's terms, so that the sum sees values that change rows.
            hashes = relation.project(f"hash(hash({', '.join(terms)})) AS h")
            totals = hashes.aggregate("count(*), sum(h)").fetchall()
        return hashlib.sha256(repr((names, totals)).encode()).hexdigest()[:32]

    def read(self, piece: "RelationPiece", request: Request) -> Iterator[pa.RecordBatch]:
        self._columns.check(request.columns)
        done = 0
        with querying(self.label), self._open(len(request.columns)) as relation:
            if piece.where:
                relation = relation.filter(piece.where)
            relation = relation.project(self._select(request.columns))
            if piece.skip or piece.limit:
                relation = relation.limit(piece.limit or 2**62 - 1, piece.skip)
            for batch in stream(relation, rows_per_batch(request)):
                done += batch.num_rows
                yield self._conform(batch, request)
        if piece.rows not in (None, done):
            raise TallytreeError(
                f"The rows of {self.label} changed while it was being read. Run again when "
                "nothing writes to it."
            )

    def close(self) -> None:
        self._on_close()

    def _select(self, names: Sequence[str]) -> str:
        return ", ".join(self._expressions[name] for name in names) or "true"

    def _conform(self, batch: pa.RecordBatch, request: Request) -> pa.RecordBatch:
        return self._columns.conform(batch.columns[: len(request.columns)], len(batch), request)


@dataclass
class RelationPiece(Piece):
    """The rows that pass `where`, after the first `skip` and at most `limit` of them."""

    source: RelationSource
    where: str | None = None
    skip: int = 0
    limit: int | None = None
    rows: int | None = None

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        return self.source.read(self, request)


def pick(relation: Relation, runs: Sequence[range]) -> Relation:
    """The rows at these positions, found in one pass that converts no others."""
    position = identifier("#" * (1 + max(map(len, relation.columns))))  # No column's name.
    wanted = " OR ".join(f"{position} BETWEEN {run.start} AND {run.stop - 1}" for run in runs)
    numbered = relation.project(f"*, {POSITION} AS {position}")
    return numbered.filter(wanted or "false").project(f"* EXCLUDE ({position})")


def _readable(name: str, kind: str) -> str:
    """The expression that brings a column to Arrow unharmed."""
    column = identifier(name)
    if kind in _AS_TEXT:
        return f"CAST({column} AS VARCHAR) AS {column}"
    if (kind == "DATE" or kind.startswith("TIMESTAMP")) and not kind.endswith("]"):
        # Arrow has no infinite dates: they would arrive as overflowing numbers.
        return f"CASE WHEN isfinite({column}) THEN {column} END AS {column}"
    return column
