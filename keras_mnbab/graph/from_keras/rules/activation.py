"""Activations, as functions, operations and layers. Defaults are those of `keras.activations`."""

import math
from collections.abc import Callable

import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import piecewise
from keras_mnbab.graph.from_keras.registry import Rule, activations, layers, operations
from keras_mnbab.graph.from_keras.rules.axes import along, moved
from keras_mnbab.graph.from_keras.rules.elementwise import multiply
from keras_mnbab.graph.from_keras.rules.reductions import logsumexp, sort
from keras_mnbab.graph.piecewise import Axes
from keras_mnbab.graph.tensor import Tensor

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def _both(name: str) -> Callable[[Rule], Rule]:
    """Registers a function that `keras.activations` and `keras.ops` have under the same name."""
    return lambda rule: activations(name)(operations(name)(rule))


def _smooth(function: str) -> Rule:
    return lambda x: x.apply(function)


for _name in ("sigmoid", "tanh", "softsign", "softplus", "silu", "hard_silu"):
    _both(_name)(_smooth(_name))
activations("mish")(_smooth("mish"))
activations("exponential")(_smooth("exp"))
activations("linear")(lambda x: x)
_both("relu6")(lambda x: piecewise.clip(x, 0, 6))
_both("hard_tanh")(lambda x: piecewise.clip(x, -1, 1))
_both("hard_sigmoid")(lambda x: piecewise.hard_sigmoid(x))
_both("sparse_sigmoid")(lambda x: piecewise.hard_sigmoid(x, 0.5, 0.5))
_both("selu")(lambda x: piecewise.elu(x, SELU_ALPHA) * SELU_SCALE)
_both("log_sigmoid")(lambda x: -(-x).apply("softplus"))
_both("tanh_shrink")(lambda x: x - x.apply("tanh"))


@layers("ReLU")
@_both("relu")
def _relu(x: Tensor, *, negative_slope: float = 0, max_value: float | None = None, threshold: float = 0) -> Tensor:
    if threshold != 0:
        raise UnsupportedModelError(
            f"Its threshold of {threshold} makes it jump. Use threshold=0, or shift the input with `x - {threshold}`."
        )
    leaky = piecewise.leaky_relu(x, negative_slope)
    return leaky if max_value is None else leaky - (x - max_value).apply("relu")


@layers("LeakyReLU")
@_both("leaky_relu")
def _leaky_relu(x: Tensor, *, negative_slope: float = 0.2) -> Tensor:
    return piecewise.leaky_relu(x, negative_slope)


@layers("PReLU")
def _prelu(x: Tensor, *, alpha: np.ndarray) -> Tensor:
    return piecewise.leaky_relu(x, alpha)


@operations("threshold")
def _threshold(x: Tensor, *, threshold: float, default_value: float) -> Tensor:
    if threshold != default_value:
        raise UnsupportedModelError("It jumps at its threshold. Use `keras.ops.maximum`, which is continuous.")
    return piecewise.maximum(x, threshold)


@_both("soft_shrink")
def _soft_shrink(x: Tensor, *, threshold: float = 0.5) -> Tensor:
    _require_positive("threshold", threshold)
    return piecewise.soft_shrink(x, threshold)


@layers("ELU")
@_both("elu")
def _elu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return piecewise.elu(x, alpha)


@_both("celu")
def _celu(x: Tensor, *, alpha: float = 1) -> Tensor:
    _require_positive("alpha", alpha)
    return _stretched(x, "elu", alpha)


@_both("squareplus")
def _squareplus(x: Tensor, *, b: float = 4) -> Tensor:
    _require_positive("b", b)
    return _stretched(x, "squareplus", math.sqrt(b) / 2)


@_both("gelu")
def _gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return x.apply("gelu_tanh" if approximate else "gelu")


@_both("sparse_plus")
def _sparse_plus(x: Tensor) -> Tensor:
    excess = (x - 1).apply("relu")
    return ((x + 1).apply("relu") - excess).apply("square") / 4 + excess


@_both("glu")
def _glu(x: Tensor, *, axis: int = -1) -> Tensor:
    rows, half = moved(x, axis, -1), x.shape[axis] // 2
    return moved(multiply(rows[..., :half], rows[..., half:].apply("sigmoid")), -1, axis)


@layers("Softmax")
@_both("softmax")
def _softmax(x: Tensor, *, axis: Axes = -1) -> Tensor:
    return along(x, axis, Tensor.softmax)


@_both("log_softmax")
def _log_softmax(x: Tensor, *, axis: Axes = -1) -> Tensor:
    return x - logsumexp(x, axis=axis, keepdims=True)


@_both("sparsemax")
def _sparsemax(x: Tensor, *, axis: int = -1) -> Tensor:
    """`relu(x - t)`, where `t` is the greatest, over k, of `(the sum of the k largest entries - 1) / k`."""

    def project(rows: Tensor) -> Tensor:
        width = rows.shape[-1]
        sums = sort(rows, axis=-1)[..., ::-1] @ np.tri(width).T
        return (rows - piecewise.reduce_max((sums - 1) / np.arange(1, width + 1), -1, keepdims=True)).apply("relu")

    return along(x, axis, project)


def _stretched(x: Tensor, function: str, factor: float) -> Tensor:
    return x.apply(function) if factor == 1 else (x / factor).apply(function) * factor


def _require_positive(name: str, value: float) -> None:
    if value <= 0:
        raise UnsupportedModelError(f"Its `{name}` must be positive. Received: {value}.")
