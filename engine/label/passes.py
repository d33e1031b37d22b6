"""Reading a source again and again, and sharing each pass between two jobs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from tallytree.cluster.segments import Segments
from tallytree.errors import no_rows
from tallytree.label.rows import Batch, Scanner
from tallytree.tree.points import Points, Rows

Result = TypeVar("Result")

_HELD_BYTES = 48_000_000
"""A source this small is read once and kept, encoded, for all passes."""


class Rider(Protocol):
    """What one pass adds up."""

    def work(self, batch: Batch) -> Any:
        """Any thread may call this."""

    def add(self, result: Any, /) -> None:
        """Gets the results of `work` in row order."""


class Passes:
    """Gives batches with the profiled columns and the row weights.

    Each pass also feeds the next of the `riders`, which so need no passes of their own.
    """

    def __init__(self, segments: Segments, scanner: Scanner, riders: Iterable[Rider] = ()) -> None:
        self._leaves, self._scanner, self._riders = segments.leaves, scanner, iter(riders)
        self._categorical, self.slots, self.numeric = segments.leaves.positions(
            segments.active.layout.plan.used
        )
        self._held: list[Batch] | None = None
        self._first, self.thread_pool = True, scanner.thread_pool

    @property
    def cheap(self) -> bool:
        return self._held is not None

    def __call__(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        rider = next(self._riders, None)
        for result, ridden in self._read(lambda b: (work(b), rider and rider.work(b))):
            if rider:
                rider.add(ridden)
            yield result

    def feed(self, rider: Rider) -> None:
        for result in self(rider.work):
            rider.add(result)

    def finish(self) -> None:
        """Make a pass for each rider that is left."""
        for rider in self._riders:
            for result in self._read(rider.work):
                rider.add(result)

    def _read(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        if self._held is not None:
            yield from self._scanner.thread_pool.stream(work, self._held)
            return
        held: list[Batch] | None = [] if self._first else None
        size, self._first = 0, False
        for batch, result in self._scanner(self._leaves, lambda batch: (batch, work(batch))):
            size += batch.rows.points.codes.nbytes + 3 * batch.rows.raw.nbytes + 8 * len(batch)
            held = None if held is None or size > _HELD_BYTES else [*held, batch]
            yield result
        self._held = held
        if not size:
            raise no_rows(self._scanner.source.label)

    def active(self, batch: Batch) -> Batch:
        """The batch in the layout of `segments.active`."""
        (weight, (codes, coords), raw, scaled), categorical, numeric = (
            batch.rows,
            self._categorical,
            self.numeric,
        )
        if (len(categorical), len(numeric)) == (len(codes), len(raw)):
            return batch
        rows = Rows(
            weight, Points(codes[categorical], coords[numeric]), raw[numeric], scaled[numeric]
        )
        return Batch(rows, batch.extra, batch.unseen[categorical], batch.scale.take(numeric))
