"""Rules for activations, piecewise linear and smooth."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import piecewise
from keras_mnbab.graph.from_onnx.rules import Call, Value, rule
from keras_mnbab.graph.tensor import Tensor

_PLAIN = {
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Exp": "exp",
    "Mish": "mish",
    "HardSwish": "hard_silu",
}
_JUMP = "It jumps at its threshold. Use a continuous activation, such as a shifted ReLU."


@rule(*_PLAIN)
def _plain(call: Call) -> Value:
    return call.x.apply(_PLAIN[call.node.op_type])


@rule("Abs")
def _abs(call: Call) -> Value:
    return piecewise.absolute(call.x)


@rule("LeakyRelu")
def _leaky_relu(call: Call) -> Value:
    return piecewise.leaky_relu(call.x, call.get("alpha", 0.01))


@rule("PRelu")
def _prelu(call: Call) -> Value:
    return piecewise.leaky_relu(call.x, call.inputs[1])


@rule("ThresholdedRelu")
def _thresholded_relu(call: Call) -> Value:
    if call.get("alpha", 1) != 0:
        raise UnsupportedModelError(_JUMP)
    return call.x.apply("relu")


@rule("Shrink")
def _shrink(call: Call) -> Value:
    width = call.get("lambd", 0.5)
    if call.get("bias", 0) != width or width < 0:
        raise UnsupportedModelError(_JUMP)
    return piecewise.soft_shrink(call.x, width)


@rule("HardSigmoid")
def _hard_sigmoid(call: Call) -> Value:
    return piecewise.hard_sigmoid(call.x, call.get("alpha", 0.2), call.get("beta", 0.5))


@rule("Clip")
def _clip(call: Call) -> Value:
    if not isinstance(call.inputs[0], Tensor):
        raise UnsupportedModelError("It clips a constant between limits that depend on the input. Use Max and Min.")
    return piecewise.clip(call.inputs[0], _limit(call, "min", 1, sign=-1), _limit(call, "max", 2, sign=1))


def _limit(call: Call, name: str, at: int, sign: int) -> Any:
    """Exporters write the dtype's extreme for a limit that is absent."""
    limit = call.get(name, at=at)
    if limit is None or isinstance(limit, Tensor):
        return limit
    return None if sign * np.asarray(limit).item() >= float(np.finfo(call.dtype).max) else limit


@rule("Max")
def _max(call: Call) -> Value:
    return _extreme(call, piecewise.maximum)


@rule("Min")
def _min(call: Call) -> Value:
    return _extreme(call, piecewise.minimum)


def _extreme(call: Call, pick: Callable[[Any, Any], Tensor]) -> Value:
    return functools.reduce(pick, sorted(call.inputs, key=lambda value: not isinstance(value, Tensor)))


@rule("Elu")
def _elu(call: Call) -> Value:
    return piecewise.elu(call.x, call.get("alpha", 1))


@rule("Selu")
def _selu(call: Call) -> Value:
    return piecewise.elu(call.x, call.get("alpha", 1.6732631921768188)) * call.get("gamma", 1.0507010221481323)


@rule("Celu")
def _celu(call: Call) -> Value:
    alpha = call.get("alpha", 1)
    if alpha <= 0:
        raise UnsupportedModelError("Its alpha is not positive.")
    return (call.x / alpha).apply("elu") * alpha


@rule("Gelu")
def _gelu(call: Call) -> Value:
    return call.x.apply("gelu_tanh" if call.get("approximate") == "tanh" else "gelu")


@rule("Swish")
def _swish(call: Call) -> Value:
    alpha = call.get("alpha", 1)
    return call.x.apply("silu") if alpha == 1 else (call.x * alpha).apply("silu") / alpha


@rule("Softmax")
def _softmax(call: Call) -> Value:
    return _along_axis(call, Tensor.softmax)


@rule("LogSoftmax")
def _log_softmax(call: Call) -> Value:
    return _along_axis(call, lambda x: x - piecewise.log_sum_exp(x, -1, keepdims=True))


def _along_axis(call: Call, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function of the last axis. Before opset 13, `axis` stands for all the axes from there on."""
    x = call.x
    if call.opset < 13:
        return function(x.reshape((-1, math.prod(x.shape[call.get("axis", 1) :])))).reshape(x.shape)

    def swap(index: np.ndarray) -> np.ndarray:
        return index.swapaxes(call.get("axis", -1), -1)

    return function(x.rearranged(swap)).rearranged(swap)
