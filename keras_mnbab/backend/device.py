"""The array operations that the mathematics may use, and their NumPy form."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from keras_mnbab.backend.records import T

Array = Any


class Ops:
    """Every operation keeps its operands' dtype. `split`, `concat`, `take` and `total` act on the first axis."""

    abs: Any = staticmethod(np.abs)
    clip: Any = staticmethod(np.clip)
    concat: Any = staticmethod(np.concatenate)
    exp: Any = staticmethod(np.exp)
    maximum: Any = staticmethod(np.maximum)
    minimum: Any = staticmethod(np.minimum)
    reshape: Any = staticmethod(np.reshape)
    shape: Any = staticmethod(np.shape)
    sign: Any = staticmethod(np.sign)
    where: Any = staticmethod(np.where)
    zeros_like: Any = staticmethod(np.zeros_like)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype, copy=False)

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def rsqrt(self, x: Array) -> Array:
        return x**-0.5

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

    def put(self, record: T) -> T:
        return record

    def get(self, record: T) -> T:
        """The record with NumPy arrays."""
        return record

    def feed(self, make: Callable[[int], T], count: int) -> Iterator[T]:
        """`make(0)`, `make(1)` and so on. A device may have the next one made while it works on the last."""
        return map(make, range(count))

    def run(self, function: Callable[..., T], *records: Any) -> T:
        return function(self.xp, *records)


HOST = Device()
