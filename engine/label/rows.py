"""A source's rows in a model's codes and scaled units, batch by batch."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tallytree.arrays import Ints, blank, padded
from tallytree.connectors import Piece, Request, Source
from tallytree.encoding.blocks import Chunk, Converter, pack
from tallytree.encoding.codes import OTHER_CODE, Coding, translate
from tallytree.encoding.scale import scale_columns
from tallytree.leaves import Leaves
from tallytree.parallel import Team
from tallytree.scan.reading import Progress, all_pieces, read, request_for
from tallytree.tree.entries import Points, Rows

Result = TypeVar("Result")


@dataclass(frozen=True)
class Batch:
    rows: Rows
    """Its arrays may be padded beyond len(batch) rows."""

    extra: pa.RecordBatch
    """The columns that were asked for as they are."""

    unseen: Ints
    """By categorical column, the rows with a value that the summary never met."""

    def __len__(self) -> int:
        return len(self.rows.weight)


class Coder:
    """Encodes chunks for some leaves' layout. Threads may share one."""

    def __init__(self, leaves: Leaves) -> None:
        self._layout = leaves.layout
        self._codings = list(map(Coding, leaves.layout.values, leaves.pooled))

    def __call__(self, chunk: Chunk, extra: pa.RecordBatch) -> Batch:
        block, count = pack([replace(chunk, values=(), indices=())]), len(chunk)
        raw, codes = block.numbers, blank((len(self._codings), padded(count)), np.uint16)
        codes[:, count:] = 0
        unseen = np.zeros(len(codes), np.int64)
        for j, coding in enumerate(self._codings):
            lookup, whole = coding.lookup(chunk.values[j])
            translate(chunk.indices[j], lookup, codes[j])
            if not (whole or coding.pools):
                unseen[j] = np.count_nonzero(codes[j, :count] == OTHER_CODE)
        scaled, coords = blank(raw.shape, np.float64), blank(raw.shape, np.float32)
        scale_columns(self._layout.scale, np.ones(len(raw)), raw, scaled, coords, 0, len(raw))
        return Batch(Rows(block.weight, Points(codes, coords), raw, scaled), extra, unseen)


def scan(
    leaves: Leaves,
    pieces: Iterable[Piece],
    request: Request,
    work: Callable[[Batch], Result],
    team: Team,
    extra: Sequence[str] = (),
) -> Generator[Result, None, None]:
    """Run `work` on every batch, on all threads, and give the results in row order."""
    coder = Coder(leaves)

    def converter(_: Piece) -> Callable[[pa.RecordBatch], tuple[Chunk, pa.RecordBatch]]:
        convert = Converter(leaves.layout.plan)
        return lambda batch: (convert(batch), batch.select(extra))

    with closing(read(pieces, request, converter, team)) as chunks:
        yield from team.stream(lambda item: work(coder(*item)), chunks)


@dataclass(frozen=True)
class Scanner:
    """Passes over one open source."""

    source: Source
    team: Team
    progress: Progress | None = None

    def __call__(
        self, leaves: Leaves, work: Callable[[Batch], Result], extra: Sequence[str] = ()
    ) -> Generator[Result, None, None]:
        request, done = request_for(leaves.layout.plan, self.source, extra), 0
        pieces = all_pieces(self.source)
        counted = scan(leaves, pieces, request, lambda b: (len(b), work(b)), self.team, extra)
        with closing(counted):
            for count, result in counted:
                done += count
                if self.progress:
                    self.progress(done, self.source.rows)
                yield result
