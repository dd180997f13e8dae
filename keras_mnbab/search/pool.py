"""Where open subproblems wait."""

import heapq
import itertools
from typing import Generic, TypeVar

import numpy as np

from keras_mnbab.backend import map_arrays

T = TypeVar("T", bound=tuple)

MEMORY = 2**31
"""Bytes of waiting subproblems past which the search goes depth first."""


class Pool(Generic[T]):
    """Holds the columns of records. The lowest bound leaves first or, once memory is short, the newest."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, tuple]] = []
        self._stack: list[tuple[float, int, tuple]] = []
        self._serial = itertools.count()

    def __len__(self) -> int:
        return len(self._heap) + len(self._stack)

    @property
    def least(self) -> float:
        return min((entry[0] for entry in self._heap[:1] + self._stack), default=np.inf)

    def push(self, record: T, bounds: np.ndarray) -> None:
        self._record = record
        arrays: list[np.ndarray] = []
        map_arrays(arrays.append, record)
        size = sum(x[..., :1].nbytes + 128 for x in arrays)
        for i, bound in enumerate(bounds.tolist()):
            entry = bound, next(self._serial), tuple(x[..., i].copy() for x in arrays)
            if self._stack or len(self._heap) * size > MEMORY:
                self._stack.append(entry)
            else:
                heapq.heappush(self._heap, entry)

    def pop(self, count: int) -> T:
        entries = [self._stack.pop() if self._stack else heapq.heappop(self._heap) for _ in range(min(count, len(self)))]
        fields = zip(*(entry[2] for entry in entries), strict=True)
        return map_arrays(lambda _: np.ascontiguousarray(np.moveaxis(np.array(next(fields)), 0, -1)), self._record)
