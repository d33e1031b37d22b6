"""The thread pool, and reading ahead with it."""

import itertools
import sys
import threading
import time

import numpy as np
import pytest
from made_up import coded

import tallytree as tt
from tallytree.runtime.threads import ThreadPool
from tallytree.scan.ahead import ahead

THREADS = pytest.mark.parametrize("threads", [1, 2, 5])


@THREADS
def test_shares_cover_the_range_once(threads):
    def mark(seen, start, stop):
        seen[start:stop] += 1

    with ThreadPool(threads) as thread_pool:
        for count in range(1, 40):
            thread_pool.split(mark, count, seen := np.zeros(count))
            assert (seen == 1).all()


@THREADS
def test_streams_keep_their_order_and_an_error_waits_for_its_turn(threads):
    def numbers(first):
        for number in range(first, first + 10):
            time.sleep(number * 7 % 3 / 2000)
            yield number // (number != 34)

    taken = []
    with ThreadPool(threads) as thread_pool, pytest.raises(ZeroDivisionError):
        streams = ((numbers(start), 0.3) for start in range(0, 60, 10))
        taken.extend(ahead(streams, thread_pool, width=3, depth=4))
    assert taken == list(range(34))


@THREADS
def test_a_stream_runs_only_so_far_ahead_and_is_closed(threads):
    drawn, closed = [], []

    def endless():
        try:
            for number in itertools.count():
                drawn.append(number)
                yield number
        finally:
            closed.append(True)

    with ThreadPool(threads) as thread_pool:
        stream = ahead([(endless(), 1)], thread_pool, width=1, depth=3)
        assert next(stream) == 0
        time.sleep(0.05)
        stream.close()
    assert len(drawn) <= 4 and closed


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_at_any_call_of_a_scan_comes_out_as_itself(threads):
    table = coded(np.random.default_rng(0).integers(4, size=(1500, 2)))
    tt.summarize(table)
    before = threading.active_count()

    def interrupt_at(left):
        def trace(frame, *_):
            nonlocal left
            left -= frame.f_code.co_filename.endswith(("threads.py", "ahead.py"))
            # Like any `with`, the pool cannot guard its own exit.
            if left < 0 and frame.f_code.co_name != "__exit__":
                raise KeyboardInterrupt

        return trace

    for call in range(0, 100, 3):
        with pytest.raises(KeyboardInterrupt):
            sys.settrace(interrupt_at(call))
            try:
                tt.summarize(table, threads=threads)
            finally:
                sys.settrace(None)
    assert threading.active_count() == before
