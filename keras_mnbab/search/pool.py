"""Where open subproblems wait."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from keras_mnbab.backend import Budget, arrays_of, map_arrays
from keras_mnbab.backend.records import columns_of, from_columns

T = TypeVar("T", bound=tuple)


class Pool(Generic[T]):
    """Holds the columns of records. The lowest key leaves first or, while memory is short, the newest."""

    def __init__(self, budget: Budget):
        self._budget = budget
        self._heap: list[tuple[float, int, list[np.ndarray]]] = []
        self._stack: list[tuple[float, int, list[np.ndarray]]] = []
        self._serial = itertools.count()

    def __len__(self) -> int:
        return len(self._heap) + len(self._stack)

    @property
    def least(self) -> float:
        return min((key for key, _, _ in self._heap[:1] + self._stack), default=np.inf)

    def push(self, record: T, keys: np.ndarray) -> None:
        self._like, arrays = record, arrays_of(record)
        self._size = size = sum(x[..., :1].nbytes + 128 for x in arrays)
        self._budget.need((len(self) + len(keys)) * size)
        for key, column in zip(keys.tolist(), columns_of(record), strict=True):
            entry = key, next(self._serial), column
            if self._stack or len(self._heap) * size > self._budget.part / 2:
                self._stack.append(entry)
            else:
                heapq.heappush(self._heap, entry)

    def pop(self, count: int) -> T:
        """Up to `count` of them: fewer under a tight memory limit, so that a deep line of waves still fits."""
        count = max(1, int(min(count, self._budget.part / self._size / 256)))
        entries = [
            self._stack.pop() if self._stack else heapq.heappop(self._heap) for _ in range(min(count, len(self)))
        ]
        return from_columns(self._like, [column for _, _, column in entries])

    def field(self, pick: Callable[[T], Any]) -> list[np.ndarray]:
        """One field of everything that waits."""
        place = self._place(pick)
        return [arrays[place] for _, _, arrays in self._heap + self._stack]

    def update(self, pick: Callable[[T], Any], change: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace one field of everything that waits."""
        place = self._place(pick)
        for _, _, arrays in self._heap + self._stack:
            arrays[place] = change(arrays[place])

    def _place(self, pick: Callable[[T], Any]) -> int:
        places = itertools.count()
        return pick(map_arrays(lambda _: next(places), self._like)) if len(self) else 0
