"""The pipeline from pieces to a tally: readers, one packer, and the kernels' team."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from tallytree.connectors import Piece, Request
from tallytree.encoding.blocks import Chunk, Converter, cut, pack
from tallytree.encoding.columns import Plan
from tallytree.parallel import Team
from tallytree.scan.ahead import ahead
from tallytree.scan.reading import read
from tallytree.tally import Tally

Count = Callable[[Piece, int], None]
"""Told of rows, in row order, before the tally takes them in."""


@dataclass
class Feed:
    plan: Plan
    request: Request
    tally: Tally
    tail: Chunk | None
    """The rows after the last whole block, before the feed runs and after."""

    def steps(
        self, pieces: Iterable[Piece], count: Count, team: Team
    ) -> Generator[None, None, None]:
        """Tally the pieces' rows, and yield after each whole block."""
        budget, tail, self.tail = self.tally.budget, self.tail, None

        def converter(piece: Piece) -> Callable[[pa.RecordBatch], tuple[Piece, Chunk]]:
            convert = Converter(self.plan)
            return lambda batch: (piece, convert(batch))

        def chunks(stream: Iterator[tuple[Piece, Chunk]]) -> Iterator[Chunk]:
            if tail is not None:
                yield tail
            for piece, chunk in stream:
                count(piece, len(chunk))
                yield chunk

        with closing(read(pieces, self.request, converter, team)) as stream:
            packed = cut(chunks(stream), self.tally.position, budget.room, self.tally.codings)
            with closing(ahead([packed], team, width=1, depth=budget.blocks_ahead)) as blocks:
                for block in blocks:
                    if len(block) < budget.room(self.tally.position):
                        self.tail = block.chunk().compact()
                    else:
                        self.tally.add(block, team)
                        yield
        # Only very long values can make the tail outgrow its share of the budget.
        if self.tail is not None and self.tail.nbytes > budget.settings.memory // 8:
            self.flush()

    def flush(self) -> None:
        """Take in the tail, where no later rows will complete its block."""
        if self.tail is not None:
            with Team(1) as team:
                self.tally.add(pack([self.tail]), team)
            self.tally.refit()
            self.tail = None
