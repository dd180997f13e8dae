"""TensorFlow as a device: `tf.function` with free shapes, on a GPU where there is one."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_mnbab.backend.clock import one_off
from keras_mnbab.backend.device import Array, Device, Ops
from keras_mnbab.backend.records import T, arrays_of, filled, map_arrays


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
            return i + 1, arrays_of(body(i, filled(state, arrays)))

        start = arrays_of(state)
        free = [tf.TensorShape([]), [tf.TensorShape([None] * array.ndim) for array in start]]
        _, end = tf.while_loop(lambda i, _: i < steps, step, [0.0, start], shape_invariants=free, parallel_iterations=1)
        return filled(state, end)


class TensorFlowDevice(Device):
    """Traces a function once for each structure of its records, whatever their sizes."""

    xp = TensorFlowOps()

    def __init__(self) -> None:
        self._traces: dict[Any, Any] = {}
        self._queues: dict[Any, _Queue] = {}
        tf.zeros(0)  # starts the runtime

    def put(self, record: T) -> T:
        return map_arrays(tf.convert_to_tensor, record)

    def get(self, record: T) -> T:
        return map_arrays(np.asarray, record)

    def feed(self, make: Callable[[int], T], count: int) -> Iterator[T]:
        if count < 3:
            return super().feed(make, count)
        first = make(0)
        key = threading.get_ident(), _signature(first)
        if key not in self._queues:
            with one_off():
                self._queues[key] = _Queue(first)
        return self._queues[key].feed(first, map(make, range(1, count)))

    def run(self, function: Callable[..., T], *records: Any) -> T:
        records = self.put(records)
        key = function, _signature(records)
        arrays = arrays_of(records)
        try:
            if key in self._traces:
                return self._traces[key](*arrays)
            with one_off():
                self._traces[key] = _trace(function, records)
                return self._traces[key](*arrays)  # the first call also optimises the graph
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError(error.message) from error


class _Queue:
    """A `tf.data` pipeline, built once for a structure of record, that prepares records in the background."""

    def __init__(self, like: Any):
        self._records: Iterator[Any] = iter(())
        dataset = tf.data.Dataset.from_generator(self._arrays, output_signature=tuple(arrays_of(_specs(like))))
        options = tf.data.Options()
        options.experimental_warm_start = True
        options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
        self._dataset = dataset.prefetch(2).with_options(options)

    def _arrays(self) -> Iterator[tuple[Array, ...]]:
        records = self._records
        while True:
            with np.errstate(all="ignore"):  # this is another thread
                record = next(records, None)
            if record is None:
                return
            yield tuple(arrays_of(record))

    def feed(self, first: T, rest: Iterator[T]) -> Iterator[T]:
        self._records = rest
        try:
            prepared = iter(self._dataset)
            yield first
            yield from (filled(first, arrays) for arrays in prepared)
        finally:
            if self._records is rest:  # an abandoned feed may be closed long after the next has begun
                self._records = iter(())


def _signature(record: Any) -> Any:
    return map_arrays(lambda array: (array.dtype, array.ndim), record)


def _specs(record: Any) -> Any:
    return map_arrays(lambda array: tf.TensorSpec([None] * array.ndim, array.dtype), record)


def _trace(function: Callable[..., Any], records: tuple[Any, ...]) -> Any:
    specs = _specs(records)

    def flat(*arrays: Array) -> Any:
        return function(TensorFlowDevice.xp, *filled(specs, arrays))

    return tf.function(flat, autograph=False).get_concrete_function(*arrays_of(specs))
