"""Threads: a team that splits a kernel's range, and reading ahead of a consumer."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice, pairwise
from typing import Any, Generic, Self, TypeVar

from tallytree.errors import whole_number

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds batches in flight, and the steps between blocks run on one thread.
MOST_DEFAULT_THREADS = 8


class Team:
    """The calling thread and `threads - 1` more. Kernels release the GIL, so they overlap."""

    def __init__(self, threads: int | None = None) -> None:
        if threads is None:
            affinity = getattr(os, "sched_getaffinity", None)
            cores = len(affinity(0)) if affinity else os.cpu_count() or 1
            threads = min(cores, MOST_DEFAULT_THREADS)
        self.threads = whole_number("threads", threads, 1, 1024)
        self._pool = ThreadPoolExecutor(self.threads)

    def split(self, kernel: Callable[..., Result], count: int, *args: Any) -> list[Result]:
        """Call `kernel(*args, start, stop)` on one share of range(count) for each thread."""
        shares = max(1, min(self.threads, count))
        first, *rest = pairwise(count * share // shares for share in range(shares + 1))
        futures = [self._pool.submit(kernel, *args, *bounds) for bounds in rest]
        try:
            mine = kernel(*args, *first)
        finally:
            wait(futures)
        return [mine, *(future.result() for future in futures)]

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self._pool.map(function, items))

    def stream(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like `map`, taking items only a little faster than the results are used."""
        if self.threads == 1:
            yield from map(function, items)
            return
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(self._pool.submit(function, item))
            if len(running) > self.threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)


class _Feed(Generic[Item]):
    """Runs an iterator on a thread of its own, at most `depth` items ahead of its consumer."""

    def __init__(self, items: Iterator[Item], depth: int) -> None:
        self._queue: queue.SimpleQueue[tuple[Item] | BaseException | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(depth)
        self._stopped = False
        self._thread = threading.Thread(target=self._produce, args=(items,), daemon=True)
        self._thread.start()

    def _produce(self, items: Iterator[Item]) -> None:
        try:
            for item in items:
                self._queue.put((item,))
                del item
                self._room.acquire()
                if self._stopped:
                    break
            if isinstance(items, Generator):
                items.close()
            self._queue.put(None)
        except BaseException as error:
            self._queue.put(error)

    def __iter__(self) -> Iterator[Item]:
        while (message := self._queue.get()) is not None:
            if isinstance(message, BaseException):
                raise message
            self._room.release()
            yield message[0]

    def stop(self) -> None:
        self._stopped = True
        self._room.release()
        self._thread.join()


def ahead(
    streams: Iterable[Iterator[Item]], workers: int, depth: int = 1
) -> Generator[Item, None, None]:
    """Chain the streams in order while up to `workers` of them run ahead; none runs with 0."""
    if workers == 0:
        for stream in streams:
            yield from stream
        return
    waiting = iter(streams)
    feeds: deque[_Feed[Item]] = deque()
    try:
        while True:
            feeds.extend(_Feed(stream, depth) for stream in islice(waiting, workers - len(feeds)))
            if not feeds:
                return
            yield from feeds[0]
            feeds.popleft()
    finally:
        for feed in feeds:
            feed.stop()
