"""What one call may spend: time, memory and threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from keras_mnbab.backend.clock import Clock, one_off
from keras_mnbab.backend.heap import keep_freed_memory


class Budget(Clock):
    """A clock with a memory limit.

    Three things can be large at once: the forms being condensed, a solver's matrices, and the pool. Each may take
    a `part` of the limit, and a fourth part is left for temporary arrays.
    """

    def __init__(self, timeout: float = float("inf"), spent: float = 0.0, memory: float = float("inf")):
        super().__init__(timeout, spent)
        self.part = memory / 4

    def need(self, size: float) -> None:
        """Called before allocating so many bytes for one of those things."""
        if size > self.part:
            raise MemoryError(f"{size:,.0f} bytes are more than a quarter of the memory limit.")


def free_memory() -> int:
    return psutil.virtual_memory().available


class _Blas:
    """Holds BLAS to one thread while any thread is computing, and then gives it back as it was.

    Its threads spin between calls. Beside TensorFlow's, or on a busy machine, that made small products many times
    slower.
    """

    def __init__(self) -> None:
        self._controller, self._lock, self._users = ThreadpoolController(), threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limits = self._controller.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.restore_original_limits()


@cache
def _blas() -> _Blas:
    with one_off():
        return _Blas()


@contextmanager
def computing() -> Iterator[None]:
    """The setting for all numerical work. Overflow and NaN are silent here: they prove nothing."""
    keep_freed_memory()
    with _blas(), np.errstate(all="ignore"):
        yield
