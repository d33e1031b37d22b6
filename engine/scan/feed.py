"""The pipeline from pieces to a builder: readers, then packing and routing, then the tally."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing

import pyarrow as pa

from tallytree.builder.builder import SummaryBuilder
from tallytree.builder.guide import Arrival, Routed
from tallytree.connectors import Piece, Request
from tallytree.encoding.blocks import Chunk, Converter, cut, pack
from tallytree.encoding.codes import Coding
from tallytree.runtime.threads import ThreadPool
from tallytree.scan.reading import read

Count = Callable[[Piece, int, Mapping[str, int]], None]
"""Told of rows and their `Chunk.unlisted`, in row order, before the builder takes them in."""


def feed(
    builder: SummaryBuilder,
    pieces: Iterable[Piece],
    request: Request,
    count: Count,
    thread_pool: ThreadPool,
) -> Generator[None, None, None]:
    """Tally the pieces' rows, and yield after each block."""
    budget = builder.budget
    codings: tuple[Coding, ...] = ()

    def converter(piece: Piece) -> Callable[[pa.RecordBatch], tuple[Piece, Chunk]]:
        convert = Converter(builder.plan)
        return lambda batch: (piece, convert(batch))

    def chunks(stream: Iterator[tuple[Piece, Chunk]]) -> Iterator[Chunk]:
        for piece, chunk in stream:
            count(piece, len(chunk), chunk.unlisted)
            yield chunk

    def prepare(job: tuple[int, list[Chunk]]) -> tuple[Arrival, Routed | None]:
        nonlocal codings
        (position, parts), guide = job, builder.guide
        codings = guide.codings if guide else codings
        arrival = Arrival.of(pack(parts, codings), position)
        if guide and len(arrival.block) and position < budget.epoch_end(builder.position):
            return arrival, guide.route(guide.encode(arrival.block, thread_pool), thread_pool)
        return arrival, None

    with closing(read(pieces, request, converter, thread_pool)) as stream:
        jobs = cut(chunks(stream), builder.position, budget.room)
        for prepared in thread_pool.stream(prepare, jobs, budget.blocks_ahead):
            builder.add(*prepared, thread_pool)
            del prepared
            yield
