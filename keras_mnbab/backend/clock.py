"""Deadlines that stand still during imports and compiling."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class OutOfTime(Exception):
    """Raised between pieces of work once a `Clock` has run out."""


class _Watch:
    """Stands still while any of the threads that share it does one-off work."""

    def __init__(self) -> None:
        self._lock, self._holds, self._since, self._stopped = threading.Lock(), 0, 0.0, 0.0

    def now(self) -> float:
        with self._lock:
            return (self._since if self._holds else time.perf_counter()) - self._stopped

    def __enter__(self) -> None:
        with self._lock:
            self._since = self._since if self._holds else time.perf_counter()
            self._holds += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holds -= 1
            self._stopped += 0 if self._holds else time.perf_counter() - self._since


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)


def one_off() -> _Watch:
    """A context for work that a process does once, and that no timeout counts."""
    if (watch := _watch.get()) is None:
        _watch.set(watch := _Watch())
    return watch


class Clock:
    def __init__(self, timeout: float = float("inf"), spent: float = 0.0):
        self._watch, self._timeout = one_off(), timeout
        self._start = self._watch.now() - spent

    @property
    def spent(self) -> float:
        return self._watch.now() - self._start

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
