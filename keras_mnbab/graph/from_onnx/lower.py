"""The walk over an ONNX graph: fold what is constant, and record the rest by each operator's rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_onnx import formulas
from keras_mnbab.graph.from_onnx.files import describe, refusal
from keras_mnbab.graph.from_onnx.rules import EXACT_ON_INTEGERS, OPERATORS, Call, Value
from keras_mnbab.graph.from_onnx.runtime import start_node
from keras_mnbab.graph.refusals import UNSUPPORTED, one_line
from keras_mnbab.graph.tensor import Tape, Tensor

_MALFORMED = ArithmeticError, AttributeError, LookupError, TypeError, ValueError, onnx.shape_inference.InferenceError


class Lowering:
    """The value of every name so far: a constant, a tensor, or the reason why it has none.

    A refusal waits until its value is used, since a step such as Erf may yet turn out to be part of an activation.
    """

    def __init__(self, opset: int, tape: Tape, dtypes: dict[str, np.dtype]):
        self._opset, self._tape, self._dtypes = opset, tape, dict(dtypes)
        self._values: dict[str, Any] = {"": None, **dict(zip(dtypes, tape.inputs, strict=True))}
        self._producers: dict[str, Call] = {}

    @property
    def precision(self) -> float:
        """The machine epsilon of the coarsest floating-point type among the values that depend on the input."""
        epsilons = (float(np.finfo(dtype).eps) for dtype in self._dtypes.values() if dtype.kind == "f")
        return max(epsilons, default=float(np.finfo(np.float64).eps))

    def dtype(self, name: str) -> np.dtype:
        return self._dtypes[name] if name in self._dtypes else self._values[name].dtype

    def outputs(self, graph: onnx.GraphProto) -> list[Value]:
        """Lowers a graph whose inputs already have values."""
        try:
            self._values.update({tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer})
        except _MALFORMED as error:
            raise ValueError(f"The model's weights are damaged: {one_line(error)}") from error
        for node in graph.node:
            self._visit(node)
        results = [self._value(output.name) for output in graph.output]
        for result in results:
            if isinstance(result, UnsupportedModelError):
                raise result
        return results

    def _value(self, name: str) -> Any:
        if name not in self._values:
            raise ValueError(f"The model is malformed: it uses {name!r} before defining it.")
        return self._values[name]

    def _visit(self, node: onnx.NodeProto) -> None:
        inputs = [self._value(name) for name in node.input]
        dtypes = [self._dtypes[name] for name in node.input if name in self._dtypes]
        call = Call(node, self._opset, inputs, dtypes[0] if dtypes else np.dtype(np.float32), self._tape)
        if node.op_type == "CastLike":
            self._visit(self._as_cast(node))
            return
        if node.op_type == "If" and not dtypes:
            self._take_branch(call)
            return
        self._producers[node.output[0]] = call
        try:
            results, dtype = self._results(call), _result_dtype(call)
        except _MALFORMED as error:
            raise ValueError(f"Cannot read {describe(node)}: {one_line(error)}") from error
        spare = refusal(node, "Only its first output is supported.")
        for name, result in zip(node.output, [*results, *[spare] * len(node.output)], strict=False):
            self._define(name, result, dtype)

    def _define(self, name: str, value: Any, dtype: np.dtype) -> None:
        if name:
            self._values[name] = value
            if not isinstance(value, np.ndarray):
                self._dtypes[name] = dtype

    def _as_cast(self, node: onnx.NodeProto) -> onnx.NodeProto:
        to = onnx.helper.np_dtype_to_tensor_dtype(self.dtype(node.input[1]))
        return onnx.helper.make_node("Cast", node.input[:1], node.output, node.name, to=to)

    def _take_branch(self, call: Call) -> None:
        branch = call.get("then_branch" if call.inputs[0].all() else "else_branch")
        for name, inner, value in zip(call.node.output, branch.output, self.outputs(branch), strict=True):
            self._define(name, value, self.dtype(inner.name))

    def _results(self, call: Call) -> Sequence[Any]:
        failure = next((value for value in call.inputs if isinstance(value, UnsupportedModelError)), None)
        if failure is None:
            try:
                return _apply(call)
            except UnsupportedModelError as error:
                advice = f" {UNSUPPORTED}" if ". " not in str(error) else ""  # unless a second sentence gives its own
                failure = refusal(call.node, f"{error}{advice}")
        activation = formulas.recognise(call, self._producers, self._values)
        return [failure] * len(call.node.output) if activation is None else [activation]


def _apply(call: Call) -> Sequence[Value]:
    op_type = call.node.op_type
    if not any(isinstance(value, Tensor) for value in call.inputs) and op_type not in ("Constant", "Dropout"):
        return start_node(call, {})([])
    if op_type not in OPERATORS:
        raise UnsupportedModelError("It is neither affine nor piecewise linear.")
    if call.dtype.kind != "f" and op_type not in EXACT_ON_INTEGERS:
        raise UnsupportedModelError(f"It computes in {call.dtype}. Cast the input to a floating-point type first.")
    result = OPERATORS[op_type](call)
    return result if isinstance(result, list) else [result]


def _result_dtype(call: Call) -> np.dtype:
    if call.node.op_type == "Cast":
        return onnx.helper.tensor_dtype_to_np_dtype(call.get("to"))
    return call.dtype
