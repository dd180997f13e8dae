"""The array operations that the mathematics may use, and their NumPy form."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csc_array

Array = Any
T = TypeVar("T")


def map_arrays(function: Callable[..., Array], record: T, *others: T) -> T:
    """Apply `function` to the arrays of nested tuples and named tuples. `None` stays `None`."""
    if not isinstance(record, tuple):
        return record if record is None else function(record, *others)
    fields = [map_arrays(function, *group) for group in zip(record, *others, strict=True)]
    return getattr(type(record), "_make", tuple)(fields)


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

    def put(self, record: T) -> T:
        return record

    def get(self, record: T) -> T:
        """The record with NumPy arrays."""
        return record

    def run(self, function: Callable[..., T], *records: Any) -> T:
        with np.errstate(all="ignore"):
            return function(NUMPY, *records)


HOST = Device()
