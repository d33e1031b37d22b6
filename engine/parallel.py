"""A team of threads that shares out kernels and reading alike.

Reading has no threads of its own, since on a busy core they would hold up the kernels. Work that no
helper has begun when its result is needed is done by the thread that needs it.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, Generic, Self, TypeVar

from tallytree.errors import whole_number

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds batches in flight, and the steps between blocks run on one thread.
MOST_DEFAULT_THREADS = 8


class Task(Generic[Result]):
    """Work that is done at most once, by the first thread to claim it."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._unclaimed = [work]
        self.outcome: Future[Result] = Future()

    def _claim(self) -> Callable[[], Result] | None:
        with suppress(IndexError):
            return self._unclaimed.pop()
        return None

    def run(self) -> None:
        if work := self._claim():
            try:
                self.outcome.set_result(work())
            except BaseException as error:
                self.outcome.set_exception(error)
                if not isinstance(error, Exception):
                    raise

    def drop(self) -> None:
        """Call it off, or wait for its end."""
        if self._claim():
            self.outcome.cancel()
        else:
            self.outcome.exception()


class Team:
    """The calling thread and `threads - 1` helpers. Kernels release the GIL, so they overlap."""

    def __init__(self, threads: int | None = None) -> None:
        if threads is None:
            affinity = getattr(os, "sched_getaffinity", None)
            cores = len(affinity(0)) if affinity else os.cpu_count() or 1
            threads = min(cores, MOST_DEFAULT_THREADS)
        self.threads = whole_number("threads", threads, 1, 1024)
        self._helpers = ThreadPoolExecutor(max(1, self.threads - 1))
        self._offered: deque[Task[Any]] = deque()
        self._unfinished: set[Future[Any]] = set()

    def offer(self, work: Callable[[], Result]) -> Task[Result]:
        task = Task(work)
        if self.threads > 1:
            self._unfinished.add(task.outcome)
            task.outcome.add_done_callback(self._unfinished.discard)
            self._offered.append(task)
            self._helpers.submit(self._help)
        return task

    def _help(self) -> bool:
        """Run the oldest task on offer, if there is one."""
        try:
            task = self._offered.popleft()
        except IndexError:
            return False
        task.run()
        return True

    def result(self, task: Task[Result]) -> Result:
        """Do the task if nobody has begun it, or else others until it is done."""
        task.run()
        while not task.outcome.done() and self._help():
            pass
        return task.outcome.result()

    def split(self, kernel: Callable[..., None], count: int, *args: Any) -> None:
        """Call `kernel(*args, start, stop)` on a share of range(count) for each free thread."""
        shares = max(1, min(self.threads - len(self._unfinished), count))
        first, *rest = pairwise(count * share // shares for share in range(shares + 1))
        tasks = [self.offer(partial(kernel, *args, *bounds)) for bounds in rest]
        try:
            kernel(*args, *first)
            for task in tasks:
                task.run()
                task.outcome.result()
        finally:
            for task in tasks:
                task.drop()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        tasks = [self.offer(partial(function, item)) for item in items]
        return [self.result(task) for task in tasks]

    def stream(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like `map`, taking items only a little faster than the results are used."""
        tasks: deque[Task[Result]] = deque()
        for item in items:
            tasks.append(self.offer(partial(function, item)))
            if len(tasks) > self.threads:
                yield self.result(tasks.popleft())
        yield from (self.result(task) for task in tasks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._offered.clear()
        self._helpers.shutdown()
