"""Independent pieces of work, side by side in threads.

NumPy and the devices let go of the interpreter while they compute. Whole pieces keep every core busy, where sharing
out each of their many small operations does not.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any

import psutil

from keras_mnbab.backend.records import T

MOST_LANES = 6
"""More would wait for the interpreter."""

_process = psutil.Process()
_cores = len(_process.cpu_affinity()) if hasattr(_process, "cpu_affinity") else psutil.cpu_count() or 1
_in_lane = ContextVar("in_lane", default=False)


def share_cores(processes: int) -> int:
    """From now on, use only this process's part of the cores. Returns how many that is."""
    global _cores
    _cores = max(_cores // processes, 1)
    return _cores


def lanes() -> int:
    """How many pieces can run at once. Within a piece, one."""
    return 1 if _in_lane.get() else min(_cores, MOST_LANES)


def in_lanes(work: Callable[[Any], T], pieces: Sequence[Any], wanted: bool = True) -> list[T]:
    """`work` of each piece, in order. Every piece has the caller's clock and floating-point settings."""
    if not wanted or len(pieces) < 2 or lanes() < 2:
        return list(map(work, pieces))
    context = copy_context()
    context.run(_in_lane.set, True)
    with ThreadPoolExecutor(lanes()) as pool:
        return list(pool.map(lambda piece: context.copy().run(work, piece), pieces))
