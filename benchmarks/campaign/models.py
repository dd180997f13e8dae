"""Raw weights as models to verify: written straight to a graph, which is quick, or built in Keras."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.campaign.networks import Arithmetic, Layer
from keras_mnbab.graph import piecewise, spatial
from keras_mnbab.graph.model import Layout, Model, Port
from keras_mnbab.graph.tensor import Tape, Tensor
from keras_mnbab.quiet import quietly

Shape = tuple[int, ...]


def traced(trace: Callable[[Tensor], Tensor], run: Callable[[Any], Any], shape: Shape, dtype: str) -> Model:
    """The model whose graph is what `trace` computes, and which really runs as `run`, in `dtype`."""
    tape = Tape([(1, *shape)])
    y = trace(tape.inputs[0])
    inputs, outputs = (Layout((Port("x", own, np.dtype(dtype)),), "array") for own in (shape, y.shape[1:]))

    def run_flat(x: np.ndarray) -> np.ndarray:
        return run(x.reshape(-1, *shape).astype(dtype)).astype(float)

    return Model(tape.finish([y]), inputs, outputs, run_flat, float(np.finfo(dtype).eps))


def numpy_model(layers: Sequence[Layer], shape: Shape, dtype: str) -> Model:
    return traced(partial(_Tracing().forward, layers), partial(Arithmetic().forward, layers), shape, dtype)


def keras_runs(dtype: str) -> bool:
    """By default, JAX runs a float64 model in float32."""
    with quietly():
        import keras

    return dtype == "float32" or keras.config.backend() != "jax"


def keras_model(layers: Sequence[Layer], shape: Shape, dtype: str) -> Any:
    with quietly():
        import keras

    x = keras.Input(shape, dtype=dtype)
    return keras.Model(x, _Building(keras.layers, dtype).forward(layers, x))


class _Tracing(Arithmetic):
    def convolve(self, x: Tensor, kernel: np.ndarray, bias: np.ndarray) -> Tensor:
        return spatial.conv(x, kernel, (1, 1), [(0, 0)] * 2, (1, 1)) + bias

    def pool(self, x: Tensor) -> Tensor:
        return spatial.max_pool(x, (2, 2), (2, 2), [(0, 0)] * 2, (1, 1))

    def rectify(self, z: Tensor, slope: float) -> Tensor:
        return piecewise.leaky_relu(z, slope)


class _Building(Arithmetic):
    def __init__(self, layers: Any, dtype: str):
        self._new = lambda name, *arguments: getattr(layers, name)(*arguments, dtype=dtype)

    def dense(self, x: Any, kernel: np.ndarray, bias: np.ndarray) -> Any:
        return _called(self._new("Dense", len(bias)), self._new("Flatten")(x), [kernel, bias])

    def convolve(self, x: Any, kernel: np.ndarray, bias: np.ndarray) -> Any:
        return _called(self._new("Conv2D", len(bias), kernel.shape[:2]), x, [kernel, bias])

    def pool(self, x: Any) -> Any:
        return self._new("MaxPooling2D")(x)

    def rectify(self, z: Any, slope: float) -> Any:
        return (self._new("LeakyReLU", slope) if slope else self._new("ReLU"))(z)

    def add(self, a: Any, b: Any) -> Any:
        return self._new("Add")([a, b])


def _called(layer: Any, x: Any, weights: list[np.ndarray]) -> Any:
    y = layer(x)
    layer.set_weights(weights)
    return y
