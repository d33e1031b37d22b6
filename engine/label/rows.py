"""A source's rows in a model's codes and scaled units, batch by batch."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tallytree.connectors import Piece, ReadOptions, Request, Source, open_source
from tallytree.encoding.blocks import Chunk, Converter, pack
from tallytree.encoding.codes import OTHER_CODE, Coding, translate
from tallytree.encoding.scale import Scale, scale_columns
from tallytree.leaves.stats import Leaves
from tallytree.runtime.arrays import Codes, Floats, Ints, blank, padded
from tallytree.runtime.threads import ThreadPool
from tallytree.scan.reading import Progress, all_pieces, read, request_for
from tallytree.tree.points import Points, Rows

Result = TypeVar("Result")


@dataclass(frozen=True)
class Batch:
    rows: Rows
    """Its arrays may be padded beyond len(batch) rows."""

    extra: pa.RecordBatch
    """The columns that were asked for as they are."""

    unseen: Ints
    """By categorical column, the rows with a value that the summary never met."""

    scale: Scale

    def __len__(self) -> int:
        return len(self.rows.weight)

    def in_scale(self, scale: Scale) -> "Batch":
        if all(map(np.array_equal, scale, self.scale)):
            return self
        rows = _rows(scale, self.rows.weight, self.rows.points.codes, self.rows.raw)
        return replace(self, rows=rows, scale=scale)


def _rows(scale: Scale, weight: Floats, codes: Codes, raw: Floats) -> Rows:
    scaled, coords = blank(raw.shape, np.float64), blank(raw.shape, np.float32)
    scale_columns(scale, np.ones(len(raw)), raw, scaled, coords, 0, len(raw))
    return Rows(weight, Points(codes, coords), raw, scaled)


class Coder:
    """Encodes chunks for some leaves' layout. Threads may share one."""

    def __init__(self, leaves: Leaves) -> None:
        self._layout = leaves.layout
        self._codings = list(map(Coding, leaves.layout.values, leaves.pooled))

    def __call__(self, chunk: Chunk, extra: pa.RecordBatch) -> Batch:
        block, count = pack([replace(chunk, values=(), indices=())]), len(chunk)
        raw, codes = block.numeric, blank((len(self._codings), padded(count)), np.uint16)
        codes[:, count:] = 0
        unseen = np.zeros(len(codes), np.int64)
        for j, coding in enumerate(self._codings):
            whole = translate(chunk.indices[j], coding.lookup(chunk.values[j]), codes[j])
            if not (whole or coding.pools):
                unseen[j] = np.count_nonzero(codes[j, :count] == OTHER_CODE)
        scale = self._layout.scale
        return Batch(_rows(scale, block.weight, codes, raw), extra, unseen, scale)


def scan(
    leaves: Leaves,
    pieces: Iterable[Piece],
    request: Request,
    work: Callable[[Batch], Result],
    thread_pool: ThreadPool,
    extra: Sequence[str] = (),
) -> Generator[Result, None, None]:
    """Run `work` on every batch, on all threads, and give the results in row order."""
    coder = Coder(leaves)

    def converter(_: Piece) -> Callable[[pa.RecordBatch], tuple[Chunk, pa.RecordBatch]]:
        convert = Converter(leaves.layout.plan)
        return lambda batch: (convert(batch), batch.select(extra))

    with closing(read(pieces, request, converter, thread_pool)) as chunks:
        yield from thread_pool.stream(lambda item: work(coder(*item)), chunks)


@dataclass(frozen=True)
class Scanner:
    """Passes over one open source."""

    source: Source
    thread_pool: ThreadPool
    progress: Progress | None = None

    def __call__(
        self, leaves: Leaves, work: Callable[[Batch], Result], extra: Sequence[str] = ()
    ) -> Generator[Result, None, None]:
        request, done = request_for(leaves.layout.plan, self.source, extra), 0
        pieces = all_pieces(self.source)
        counted = scan(
            leaves, pieces, request, lambda b: (len(b), work(b)), self.thread_pool, extra
        )
        with closing(counted):
            for count, result in counted:
                done += count
                if self.progress:
                    self.progress(done, self.source.rows)
                yield result


class ScanOptions(ReadOptions, total=False):
    """The options of every pass over rows. `tallytree.summarize` describes them."""

    threads: int | None
    progress: Progress | None


@contextmanager
def scanning(
    source: Any, threads: int | None = None, progress: Progress | None = None, **reading: Any
) -> Iterator[Scanner]:
    with open_source(source, **reading) as opened, ThreadPool(threads) as thread_pool:
        yield Scanner(opened, thread_pool, progress)
