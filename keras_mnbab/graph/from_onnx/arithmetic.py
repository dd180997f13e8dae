"""Rules for sums, products with constants, normalisation and reductions."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import piecewise
from keras_mnbab.graph.from_onnx.rules import Call, Value, rule
from keras_mnbab.graph.tensor import Tensor

_BINARY = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "MatMul": operator.matmul}

_REDUCTIONS: dict[str, Callable[[Tensor, Any, bool], Tensor]] = {
    "ReduceSum": piecewise.reduce_sum,
    "ReduceMean": piecewise.reduce_mean,
    "ReduceMax": piecewise.reduce_max,
    "ReduceMin": piecewise.reduce_min,
    "ReduceLogSumExp": piecewise.log_sum_exp,
    "ReduceL1": lambda x, axes, keepdims: piecewise.reduce_sum(piecewise.absolute(x), axes, keepdims),
    "ReduceSumSquare": lambda x, axes, keepdims: piecewise.reduce_sum(x.apply("square"), axes, keepdims),
}


@rule(*_BINARY)
def _binary(call: Call) -> Value:
    return _BINARY[call.node.op_type](*call.inputs)


@rule("Div")
def _div(call: Call) -> Value:
    return call.x / call.inputs[1]


@rule("Neg")
def _neg(call: Call) -> Value:
    return -call.x


@rule("Sum")
def _sum(call: Call) -> Value:
    return functools.reduce(operator.add, call.inputs)


@rule("Mean")
def _mean(call: Call) -> Value:
    return functools.reduce(operator.add, call.inputs) / len(call.inputs)


@rule("Pow")
def _pow(call: Call) -> Value:
    x, exponent = call.x, call.inputs[1]
    x = x.rearranged(lambda index: np.broadcast_arrays(index, exponent)[0])
    if np.all(exponent == 1):
        return x
    if np.all(exponent == 2):
        return x.apply("square")
    raise UnsupportedModelError("Only the exponents 1 and 2 are supported.")


@rule("Gemm")
def _gemm(call: Call) -> Value:
    """`alpha * A @ B + beta * C`."""
    a, b = (x.transpose() if call.get(flag) else x for x, flag in zip(call.inputs, ("transA", "transB"), strict=False))
    product, bias = _scaled(a @ b, call.get("alpha", 1)), call.get("C", at=2)
    return product if bias is None else product + _scaled(bias, call.get("beta", 1))


def _scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * np.float64(factor)


@rule("BatchNormalization")
def _batch_normalization(call: Call) -> Value:
    if call.get("training_mode") or any(call.node.output[1:]):
        raise UnsupportedModelError("It uses the statistics of the batch. Export the model in inference mode.")
    x = call.x
    scale, bias, mean, variance = (
        value.astype(np.float64).reshape(value.shape + (1,) * (x.ndim - 1 - value.ndim)) for value in call.inputs[1:]
    )
    return call.tape.combine([(scale / np.sqrt(variance + call.get("epsilon", 1e-5)), x - mean)], bias)


@rule(*_REDUCTIONS)
def _reduce(call: Call) -> Value:
    x, axes = call.x, list(call.get("axes", [], at=1))
    everything = not axes and not call.get("noop_with_empty_axes")
    return _REDUCTIONS[call.node.op_type](x, None if everything else axes, bool(call.get("keepdims", 1)))
