"""The pipeline from pieces to a builder: readers, one packer, and the kernels."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from tallytree.builder.builder import SummaryBuilder
from tallytree.connectors import Piece, Request
from tallytree.encoding.blocks import Chunk, Converter, cut, pack
from tallytree.encoding.columns import Plan
from tallytree.runtime.threads import ThreadPool
from tallytree.scan.ahead import ahead
from tallytree.scan.reading import read

Count = Callable[[Piece, int], None]
"""Told of rows, in row order, before the builder takes them in."""


@dataclass
class Feed:
    plan: Plan
    request: Request
    builder: SummaryBuilder
    tail: Chunk | None
    """The rows after the last whole block, before the feed runs and after."""

    def steps(
        self, pieces: Iterable[Piece], count: Count, thread_pool: ThreadPool
    ) -> Generator[None, None, None]:
        """Tally the pieces' rows, and yield after each whole block."""
        budget, tail, self.tail = self.builder.budget, self.tail, None

        def converter(piece: Piece) -> Callable[[pa.RecordBatch], tuple[Piece, Chunk]]:
            convert = Converter(self.plan)
            return lambda batch: (piece, convert(batch))

        def chunks(stream: Iterator[tuple[Piece, Chunk]]) -> Iterator[Chunk]:
            if tail is not None:
                yield tail
            for piece, chunk in stream:
                count(piece, len(chunk))
                yield chunk

        with closing(read(pieces, self.request, converter, thread_pool)) as stream:
            packed = cut(chunks(stream), self.builder.position, budget.room, self.builder.codings)
            with closing(
                ahead([packed], thread_pool, width=1, depth=budget.blocks_ahead)
            ) as blocks:
                for block in blocks:
                    if len(block) < budget.room(self.builder.position):
                        self.tail = block.chunk().compact()
                    else:
                        self.builder.add(block, thread_pool)
                        yield
        # Only very long values can make the tail outgrow its share of the budget.
        if self.tail is not None and self.tail.nbytes > budget.settings.memory // 8:
            self.flush()

    def flush(self) -> None:
        """Take in the tail, where no later rows will complete its block."""
        if self.tail is not None:
            with ThreadPool(1) as thread_pool:
                self.builder.add(pack([self.tail]), thread_pool)
            self.builder.refit()
            self.tail = None
