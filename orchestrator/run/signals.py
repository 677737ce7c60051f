"""Lets `ralph stop` and Ctrl-C end a run, and keeps the machine awake for it."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from feature_loop.sandboxes.base import Cancellation


@contextmanager
def stopped_by_signals(cancel: Cancellation, wake: Callable[[], None]) -> Iterator[None]:
    """Turn an interrupt, a termination or a hang-up into a request to cancel."""

    def stop(*_: object) -> None:
        cancel.request()
        wake()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup it must stay ignored
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def kept_awake() -> Iterator[None]:
    """Keep a Mac from going to sleep. With -w, caffeinate ends even if ralph is killed."""
    if sys.platform == "darwin":
        with subprocess.Popen(["/usr/bin/caffeinate", "-i", "-w", str(os.getpid())], start_new_session=True) as awake:
            try:
                yield
            finally:
                awake.terminate()
    else:
        yield
