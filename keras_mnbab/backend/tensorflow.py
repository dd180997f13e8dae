"""TensorFlow as a device: `tf.function` with free shapes, on a GPU where there is one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_mnbab.backend.clock import one_off
from keras_mnbab.backend.device import Array, Device, Ops, T, map_arrays


class TensorFlowOps(Ops):
    abs = staticmethod(tf.abs)
    exp = staticmethod(tf.exp)
    maximum = staticmethod(tf.maximum)
    minimum = staticmethod(tf.minimum)
    reshape = staticmethod(tf.reshape)
    shape = staticmethod(tf.shape)
    sign = staticmethod(tf.sign)
    where = staticmethod(tf.where)
    zeros_like = staticmethod(tf.zeros_like)

    def cast(self, x: Array, dtype: str) -> Array:
        return tf.cast(x, dtype)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return tf.maximum(tf.minimum(x, high), low)

    def concat(self, pieces: Sequence[Array]) -> Array:
        return tf.concat(pieces, 0)

    def relu(self, x: Array) -> Array:
        return tf.nn.relu(x)

    def rsqrt(self, x: Array) -> Array:
        return tf.math.rsqrt(x)

    def total(self, x: Array) -> Array:
        return tf.reduce_sum(x, 0, keepdims=True)

    def matmul(self, a: Array, b: Array, transposed: bool = False) -> Array:
        return tf.matmul(a, b, transpose_a=transposed)

    def split(self, x: Array, sizes: Sequence[Array]) -> list[Array]:
        return tf.split(x, tf.stack(sizes), num=len(sizes))

    def take(self, x: Array, index: Array) -> Array:
        return tf.gather(x, index)

    def scatter(self, x: Array, index: Array, size: Array) -> Array:
        return tf.math.unsorted_segment_sum(x, index, size)

    def loop(self, body: Callable[[Array, T], T], steps: Array, state: T) -> T:
        def step(i: Array, arrays: list[Array]) -> tuple[Array, list[Array]]:
            return i + 1, _arrays(body(i, _filled(state, arrays)))

        start = _arrays(state)
        free = [tf.TensorShape([]), [tf.TensorShape([None] * array.ndim) for array in start]]
        _, end = tf.while_loop(lambda i, _: i < steps, step, [0.0, start], shape_invariants=free, parallel_iterations=1)
        return _filled(state, end)


def _arrays(record: Any) -> list[Array]:
    found: list[Array] = []
    map_arrays(found.append, record)
    return found


def _filled(record: T, arrays: Sequence[Array]) -> T:
    remaining = iter(arrays)
    return map_arrays(lambda _: next(remaining), record)


class TensorFlowDevice(Device):
    """Traces a function once for each structure of its records, whatever their sizes."""

    def __init__(self) -> None:
        self._traces: dict[Any, Any] = {}

    def put(self, record: T) -> T:
        return map_arrays(tf.convert_to_tensor, record)

    def get(self, record: T) -> T:
        return map_arrays(np.asarray, record)

    def run(self, function: Callable[..., T], *records: Any) -> T:
        records = self.put(records)
        key = function, map_arrays(lambda array: (array.dtype, array.ndim), records)
        arrays = _arrays(records)
        try:
            if key in self._traces:
                return self._traces[key](*arrays)
            with one_off():
                self._traces[key] = _trace(function, records)
                return self._traces[key](*arrays)  # the first call also optimises the graph
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError(error.message) from error


def _trace(function: Callable[..., Any], records: tuple[Any, ...]) -> Any:
    specs = map_arrays(lambda array: tf.TensorSpec([None] * array.ndim, array.dtype), records)

    def flat(*arrays: Array) -> Any:
        return function(TensorFlowOps(), *_filled(specs, arrays))

    return tf.function(flat, autograph=False).get_concrete_function(*_arrays(specs))
