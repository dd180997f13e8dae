"""Arithmetic on single entries, and the merge layers that are made of it."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import piecewise
from keras_mnbab.graph.from_keras.registry import Rule, Value, layers, operations
from keras_mnbab.graph.tensor import Tensor

operations("add")(lambda x1, x2: x1 + x2)
operations("subtract")(lambda x1, x2: x1 - x2)
operations("negative")(lambda x: -x)
operations("maximum", "fmax")(piecewise.maximum)
operations("minimum", "fmin")(piecewise.minimum)
operations("abs", "absolute", "fabs")(piecewise.absolute)
operations("deg2rad")(lambda x: x * (math.pi / 180))
operations("rad2deg")(lambda x: x * (180 / math.pi))
operations("square")(lambda x: x.apply("square"))
operations("exp")(lambda x: x.apply("exp"))
operations("exp2")(lambda x: (x * math.log(2)).apply("exp"))
operations("expm1")(lambda x: x.apply("exp") - 1)
operations("sinh")(lambda x: (x.apply("exp") - (-x).apply("exp")) / 2)
operations("cosh")(lambda x: (x.apply("exp") + (-x).apply("exp")) / 2)
operations("copy", "stop_gradient", "real", "conj", "conjugate", "nan_to_num")(lambda x: x)
operations("zeros_like", "imag")(lambda x: np.zeros(x.shape))
operations("ones_like")(lambda x: np.ones(x.shape))
operations("full_like")(lambda x, fill_value: np.zeros(x.shape) + fill_value)


@operations("cast", "saturate_cast", "convert_to_tensor", "array")
def _cast(x: Tensor) -> Tensor:
    """The walk tells an integer input from its cast to float by the node between them."""
    return x * 1 if x.value == 0 else x


@operations("multiply")
def multiply(x1: Value, x2: Value) -> Any:
    """Where both factors vary, `ab = ((a + b)^2 - (a - b)^2) / 4`."""
    if not (isinstance(x1, Tensor) and isinstance(x2, Tensor)):
        return operator.mul(x1, x2)
    if x1.value == x2.value and np.array_equal(x1.index, x2.index):
        return x1.apply("square")
    return ((x1 + x2).apply("square") - (x1 - x2).apply("square")) / 4


@operations("divide", "true_divide")
def _divide(x1: Tensor, x2: Value) -> Tensor:
    if not np.all(_divisor(x2)):
        raise UnsupportedModelError("It divides by zero. Use `keras.ops.divide_no_nan`, or another divisor.")
    return x1 / x2


@operations("divide_no_nan")
def _divide_no_nan(x1: Tensor, x2: Value) -> Tensor:
    return x1 / np.where(_divisor(x2) == 0, np.inf, _divisor(x2))


def _divisor(value: Value) -> np.ndarray:
    if isinstance(value, Tensor):
        raise UnsupportedModelError("It divides by a value that depends on the input. Divide by constants only.")
    return np.asarray(value)


@operations("power", "float_power")
def _power(x1: Any, x2: Any) -> Any:
    if not isinstance(x1, Tensor) and np.all(np.greater(x1, 0)):
        return (x2 * np.log(x1)).apply("exp")
    if isinstance(x2, Tensor) or np.ndim(x2) or x2 < 1 or x2 % 1:
        raise UnsupportedModelError("Its exponent must be one positive whole number, or its base a positive constant.")
    if x2 == 1:
        return x1
    return multiply(x1, _power(x1, x2 - 1)) if x2 % 2 else _power(x1, x2 // 2).apply("square")


@operations("logaddexp")
def logaddexp(x1: Tensor, x2: Any) -> Tensor:
    return x1 + (x2 - x1).apply("softplus")


operations("logaddexp2")(lambda x1, x2: logaddexp(x1 * math.log(2), x2 * math.log(2)) / math.log(2))


@operations("clip")
def _clip(x: Tensor, *, x_min: np.ndarray, x_max: np.ndarray) -> Tensor:
    return piecewise.clip(x, x_min, x_max)


def _merge(function: Callable[[Any, Any], Any]) -> Rule:
    """A merge layer gives an input of lower rank its missing axes directly after the batch axis."""

    def rule(inputs: Sequence[Value]) -> Value:
        rank = max(x.ndim for x in inputs)
        return reduce(function, [x.reshape((x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:])) for x in inputs])

    return rule


layers("Add")(_merge(operator.add))
layers("Subtract")(_merge(operator.sub))
layers("Multiply")(_merge(multiply))
layers("Maximum")(_merge(piecewise.maximum))
layers("Minimum")(_merge(piecewise.minimum))
layers("Average")(lambda inputs: layers["Add"](inputs) / len(inputs))
