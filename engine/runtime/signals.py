"""Taking over Ctrl-C and SIGTERM for a while."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_stop_signals(handler: Callable[[signal.Signals], None]) -> Iterator[None]:
    """A signal that is ignored stays so. On any thread but the main one, this does nothing."""
    before = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for stop in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(stop) not in (signal.SIG_IGN, None):
                    before[stop] = signal.signal(stop, lambda n, _: handler(signal.Signals(n)))
        yield
    finally:
        for stop, old in before.items():
            signal.signal(stop, old)
