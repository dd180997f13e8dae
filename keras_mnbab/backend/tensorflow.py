"""TensorFlow as a device: `tf.function` with free shapes, on a GPU where there is one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_mnbab.backend.device import Array, CompilingDevice, Ops
from keras_mnbab.backend.records import T, arrays_of, filled, map_arrays


class TensorFlowOps(Ops):
    abs = staticmethod(tf.abs)
    exp = staticmethod(tf.exp)
    maximum = staticmethod(tf.maximum)
    minimum = staticmethod(tf.minimum)
    reshape = staticmethod(tf.reshape)
    round = staticmethod(tf.math.rint)
    shape = staticmethod(tf.shape)
    sign = staticmethod(tf.sign)
    transpose = staticmethod(tf.transpose)
    where = staticmethod(tf.where)
    zeros_like = staticmethod(tf.zeros_like)

    def cast(self, x: Array, dtype: str) -> Array:
        return tf.cast(x, dtype)

    def argmax(self, x: Array) -> Array:
        return tf.argmax(x, 0)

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
        return tf.cast(tf.matmul(a, tf.cast(b, a.dtype), transpose_a=transposed), b.dtype)

    def split(self, x: Array, sizes: Sequence[Array]) -> list[Array]:
        return tf.split(x, tf.stack(sizes), num=len(sizes))

    def take(self, x: Array, index: Array) -> Array:
        return tf.gather(x, index)

    def scatter(self, x: Array, index: Array, size: Array) -> Array:
        return tf.math.unsorted_segment_sum(x, index, size)

    def loop(self, body: Callable[[Array, T], T], steps: Array, state: T) -> T:
        def step(i: Array, arrays: list[Array]) -> tuple[Array, list[Array]]:
            return i + 1, arrays_of(body(tf.cast(i, tf.float32), filled(state, arrays)))

        start = arrays_of(state)
        free = [tf.TensorShape([]), [tf.TensorShape([None] * array.ndim) for array in start]]
        count = tf.cast(steps, tf.int32)  # an int32 stays on the host, so the loop never waits for a GPU
        _, end = tf.while_loop(lambda i, _: i < count, step, [0, start], shape_invariants=free, parallel_iterations=1)
        return filled(state, end)


class TensorFlowDevice(CompilingDevice):
    """Traces a function once for each structure of its records, whatever their sizes.

    With `bfloat16`, a CPU searches in that dtype.
    """

    xp = TensorFlowOps()

    def __init__(self, bfloat16: bool = False) -> None:
        super().__init__()
        self.is_cpu = not tf.config.list_logical_devices("GPU")
        self._rough = tf.bfloat16 if self.is_cpu and bfloat16 else tf.float32

    def put(self, record: T) -> T:
        return map_arrays(lambda x: x if isinstance(x, tf.Tensor) else tf.constant(x), record)

    def put_rough(self, matrix: np.ndarray) -> Array:
        return tf.cast(super().put_rough(matrix), self._rough)

    def overwrite(self, array: Array, rows: np.ndarray, values: Array) -> Array:
        return tf.raw_ops.InplaceUpdate(x=array, i=rows, v=values) if array.shape[1] else array

    def _signature(self, array: Array) -> Any:
        return array.dtype, array.ndim

    def _compile(self, function: Callable[..., T], records: tuple[Any, ...]) -> Callable[..., T]:
        specs = map_arrays(lambda array: tf.TensorSpec([None] * array.ndim, array.dtype), records)
        flat = tf.function(lambda *arrays: function(self.xp, *filled(specs, arrays)), autograph=False)
        traced = flat.get_concrete_function(*arrays_of(specs))
        traced(*arrays_of(records))  # the first call optimises the graph
        return traced

    def _is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, tf.errors.ResourceExhaustedError)
