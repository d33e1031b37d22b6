"""Reading a source's pieces as chunks, ahead of the kernels and in row order."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa

from tallytree.connectors import Piece, Request, Source
from tallytree.connectors.source import OPEN_BYTES
from tallytree.encoding.columns import CATEGORICAL, NUMERIC, Plan
from tallytree.errors import no_such
from tallytree.runtime.threads import ThreadPool
from tallytree.scan.ahead import ahead

Item = TypeVar("Item")

Progress = Callable[[int, int | None], None]
"""Called with the rows done and, if it is known, the rows in all."""

_BATCH_CELLS = 2_000_000
_MOST_READERS = 4


def request_for(plan: Plan, source: Source, extra: Iterable[str] = ()) -> Request:
    """What a scan under this plan reads. Every name must be in the source.

    It also tells the source which columns are text, so ask before relying on its schema.
    """
    names = tuple(dict.fromkeys([*plan.read, *extra]))
    if absent := {*names} - {*source.schema.names}:
        raise no_such("column", min(absent, key=names.index), source.label, source.schema.names)
    source.expect_text([c.name for c in plan.having(CATEGORICAL) if c.kind == "text"])
    as_codes = frozenset({*names} - {column.name for column in plan.having(NUMERIC)})
    # A number is held raw, packed and scaled, and so takes the room of four codes.
    cells = max(1, len(names) + 3 * len(plan.having(NUMERIC)) + plan.value_bytes // 2)
    rows = 1 << max(_BATCH_CELLS // cells, 1).bit_length() - 1
    return Request(names, as_codes, min(65_536, rows))


def read(
    pieces: Iterable[Piece],
    request: Request,
    converter: Callable[[Piece], Callable[[pa.RecordBatch], Item]],
    thread_pool: ThreadPool,
) -> Generator[Item, None, None]:
    """Each batch of each piece, through a converter made for that piece."""

    def stream(piece: Piece) -> Iterator[Item]:
        convert = converter(piece)
        for batch in piece.batches(request):
            if batch.num_rows:
                yield convert(batch)

    # Only the first piece is read far ahead, and one reader cannot keep many threads busy.
    request = replace(request, in_parallel=thread_pool.threads > _MOST_READERS)
    streams = ((stream(piece), piece.open_bytes(request) / OPEN_BYTES) for piece in pieces)
    return ahead(streams, thread_pool, width=min(thread_pool.threads, _MOST_READERS), depth=2)


def all_pieces(source: Source) -> Iterator[Piece]:
    return (piece for part in source.parts for piece in part.pieces())
