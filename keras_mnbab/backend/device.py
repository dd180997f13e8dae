"""The array operations that the mathematics may use, and their NumPy form."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from keras_mnbab.backend.clock import one_off
from keras_mnbab.backend.records import T, arrays_of, map_arrays

Array = Any


class Ops:
    """Arithmetic keeps its operands' dtype. `split`, `concat`, `take`, `total` and `argmax` act on the first axis."""

    abs: Any = staticmethod(np.abs)
    clip: Any = staticmethod(np.clip)
    concat: Any = staticmethod(np.concatenate)
    exp: Any = staticmethod(np.exp)
    maximum: Any = staticmethod(np.maximum)
    minimum: Any = staticmethod(np.minimum)
    reshape: Any = staticmethod(np.reshape)
    round: Any = staticmethod(np.rint)
    shape: Any = staticmethod(np.shape)
    sign: Any = staticmethod(np.sign)
    transpose: Any = staticmethod(np.transpose)
    where: Any = staticmethod(np.where)
    zeros_like: Any = staticmethod(np.zeros_like)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype, copy=False)

    def argmax(self, x: Array) -> Array:
        return x.argmax(0)

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def rsqrt(self, x: Array) -> Array:
        return 1 / np.sqrt(x)

    def total(self, x: Array) -> Array:
        return x.sum(0, keepdims=True)

    def matmul(self, a: Array, b: Array, transposed: bool = False) -> Array:
        return (a.swapaxes(-1, -2) if transposed else a) @ b

    def split(self, x: Array, sizes: Sequence[Array]) -> list[Array]:
        pieces, start = [], 0
        for size in sizes:
            pieces.append(x[start : start + size])
            start += size
        return pieces

    def take(self, x: Array, index: Array) -> Array:
        return x.take(index, axis=0)

    def scatter(self, x: Array, index: Array, size: Array) -> Array:
        """The transpose of `take`: `out[index[i, j]] += x[i, j]`."""
        adder = csc_array((np.ones(index.size, x.dtype), index.ravel(), np.arange(index.size + 1)), (size, index.size))
        return adder @ x.reshape(index.size, x.shape[-1])

    def loop(self, body: Callable[[Array, T], T], steps: Array, state: T) -> T:
        """`state = body(i, state)` for each `i` below `steps`, as a float32."""
        for i in np.arange(steps, dtype=np.float32):
            state = body(i, state)
        return state


NUMPY = Ops()


class Device:
    """Holds arrays and runs `function(xp, *records)` on them."""

    xp = NUMPY
    is_cpu = True

    @property
    def exact(self) -> "Device":
        """Where float64 work goes. On a CPU, NumPy is quickest at it, and needs no compiling."""
        return HOST if self.is_cpu else self

    def rounded(self, size: int) -> int:
        """The size to pad an axis to."""
        return size

    def padded(self, sizes: Sequence[int]) -> Sequence[int]:
        """The sizes to pad a system's inputs and each of its layers to."""
        return sizes

    def put(self, record: T) -> T:
        return record

    def put_rough(self, matrix: np.ndarray) -> Array:
        """The left factor of products that only a search needs, in whichever dtype is quickest."""
        return self.put(matrix.astype(np.float32))

    def get(self, record: T) -> T:
        """The record with NumPy arrays."""
        return map_arrays(np.asarray, record)

    def overwrite(self, array: Array, rows: np.ndarray, values: Array) -> Array:
        """`array[rows] = values`, in place. Only the array that is returned may be used afterwards."""
        array[rows] = values
        return array

    def run(self, function: Callable[..., T], *records: Any) -> T:
        return function(self.xp, *records)


class CompilingDevice(Device, ABC):
    """Compiles a function once for each signature of its records. No timeout counts that."""

    def __init__(self) -> None:
        self._compiled: dict[Any, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def get(self, record: T) -> T:
        with self._watching_memory():
            return super().get(record)

    def run(self, function: Callable[..., T], *records: Any) -> T:
        """It may return before the work is done."""
        with self._watching_memory():
            records = self.put(records)
            key = function, map_arrays(self._signature, records)
            if key not in self._compiled:
                with one_off(), self._lock:
                    if key not in self._compiled:
                        self._compiled[key] = self._compile(function, records)
            return self._compiled[key](*arrays_of(records))

    @contextmanager
    def _watching_memory(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._is_out_of_memory(error):
                raise MemoryError(str(error)) from error
            raise

    @abstractmethod
    def _signature(self, array: Array) -> Any:
        """What arrays must share to share a program."""

    @abstractmethod
    def _compile(self, function: Callable[..., T], records: tuple[Any, ...]) -> Callable[..., T]:
        """The function, of `arrays_of(records)`."""

    @abstractmethod
    def _is_out_of_memory(self, error: Exception) -> bool: ...


HOST = Device()
