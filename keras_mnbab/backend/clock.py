"""Deadlines that stand still during imports and tracing."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class OutOfTime(Exception):
    """Raised between pieces of work once a `Clock` has run out."""


class _Stopped(threading.local):
    seconds = 0.0


_stopped = _Stopped()


def _now() -> float:
    return time.perf_counter() - _stopped.seconds


@contextmanager
def one_off() -> Iterator[None]:
    """Work that a process does once, and that no timeout counts."""
    start = _now()
    try:
        yield
    finally:
        _stopped.seconds += _now() - start


class Clock:
    def __init__(self, timeout: float = float("inf"), spent: float = 0.0):
        self._start, self._timeout = _now() - spent, timeout

    @property
    def spent(self) -> float:
        return _now() - self._start

    @property
    def left(self) -> float:
        return self._timeout - self.spent

    @contextmanager
    def limited(self, seconds: float) -> Iterator[None]:
        """Run out after `seconds`, if that is sooner."""
        timeout, self._timeout = self._timeout, min(self._timeout, self.spent + seconds)
        try:
            yield
        finally:
            self._timeout = timeout

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTime
