"""Subproblems that wait on a device. The host keeps only a few numbers for each."""

from collections.abc import Callable
from typing import Any, Generic

import numpy as np

from keras_mnbab.backend import Array, Budget, Device, Ops, arrays_of, map_arrays
from keras_mnbab.backend.records import T

LABEL = np.dtype([("bound", float), ("number", int), ("neuron", int)])
FREE, WAITING, OUT = range(3)


class Shelf(Generic[T]):
    """Each holds a slot: one row of every array of a record. Slot 0 takes whatever is only padding.

    The lowest bounds leave first or, while memory is short, the newest. A slot stays taken until it is released.
    """

    def __init__(self, device: Device, budget: Budget, like: T):
        self._device, self._budget = device, budget
        self._rows = device.put(map_arrays(lambda x: np.zeros((64, x.shape[1]), x.dtype), like))
        self.labels, self._states = np.zeros(64, LABEL), np.full(64, FREE)
        self._states[0], self.labels[0] = OUT, (np.inf, 0, 0)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._states != FREE)) - 1

    @property
    def waiting(self) -> int:
        return int(np.count_nonzero(self._states == WAITING))

    @property
    def least(self) -> float:
        return float(self.labels["bound"][self._states != FREE].min())

    def store(self, record: T, index: np.ndarray, labels: np.ndarray) -> None:
        """Some of the rows of a record on the device."""
        while len(self._states) - 1 - len(self) < len(index):
            self._budget.need(2 * len(self._states) * self._slot_bytes)
            self._rows = self._device.run(_doubled, self._rows)
            self.labels, self._states = (np.r_[x, np.zeros_like(x)] for x in (self.labels, self._states))
        slots = np.zeros(arrays_of(record)[0].shape[0], np.int32)
        slots[index] = np.flatnonzero(self._states == FREE)[: len(index)]
        self._rows = map_arrays(lambda rows, new: self._device.overwrite(rows, slots, new), self._rows, record)
        self.labels[slots[index]], self._states[slots[index]] = labels, WAITING

    def take_out(self, count: int) -> np.ndarray:
        """Up to `count` slots: fewer under a tight memory limit, so that a deep line of waves still fits."""
        slots, room = np.flatnonzero(self._states == WAITING), self._budget.part / self._slot_bytes
        keys = self.labels["bound"][slots] if len(self) < room / 4 else -self.labels["number"][slots]
        count = int(min(count, len(slots), max(1, room / 256)))
        slots = slots[np.argpartition(keys, count - 1)[:count]]
        self._states[slots] = OUT
        return slots

    def read(self, slots: np.ndarray) -> T:
        return self._device.run(_some, self._rows, slots.astype(np.int32))

    def release(self, slots: np.ndarray) -> None:
        self._states[slots] = FREE

    def put_back(self) -> None:
        """All that were taken out wait again."""
        self._states[1:][self._states[1:] == OUT] = WAITING

    def change(self, function: Callable[..., T], *records: Any) -> None:
        self._rows = self._device.run(function, self._rows, *records)

    @property
    def _slot_bytes(self) -> int:
        return sum(8 * x.shape[1] // (1 if x.dtype == "float64" else 2) for x in arrays_of(self._rows))


def _doubled(xp: Ops, rows: T) -> T:
    return map_arrays(lambda x: xp.concat([x, xp.zeros_like(x)]), rows)


def _some(xp: Ops, rows: T, slots: Array) -> T:
    return map_arrays(lambda x: xp.take(x, slots), rows)
