"""Float TFLite files."""

import struct
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_onnx.source import FixedSource, Input
from keras_mnbab.graph.from_tensorflow.convert import to_onnx
from keras_mnbab.graph.from_tensorflow.mends import TFLITE_HANDLERS
from keras_mnbab.graph.from_tensorflow.operations import TFLITE, require_allowed
from keras_mnbab.graph.refusals import QUANTISED, one_line

_BUILTINS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def open_tflite(path: Path) -> FixedSource:
    content = path.read_bytes()
    with warnings.catch_warnings(action="ignore"):  # tf.lite.Interpreter announces its move to another package
        try:
            _require_supported(content)
            interpreter = tf.lite.Interpreter(
                model_content=content,
                num_threads=1,
                experimental_op_resolver_type=tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            )
            interpreter.allocate_tensors()
        except UnsupportedModelError:
            raise
        except (LookupError, RuntimeError, TypeError, ValueError, struct.error) as error:
            raise ValueError(f"{path} is not a readable TFLite model: {one_line(error)}") from error
        proto = to_onnx(None, tflite_path=str(path), custom_op_handlers=TFLITE_HANDLERS)
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            for port, array in zip(inputs, arrays, strict=True):
                interpreter.resize_tensor_input(port["index"], array.shape)
            interpreter.allocate_tensors()
            for port, array in zip(inputs, arrays, strict=True):
                interpreter.set_tensor(port["index"], array)
            interpreter.invoke()
        except RuntimeError as error:
            raise ValueError(f"TFLite cannot run the model: {one_line(error)}") from error
        return [interpreter.get_tensor(port["index"]) for port in outputs]

    signature = next(iter(interpreter.get_signature_list()), None)
    runner = interpreter.get_signature_runner(signature) if signature else None
    input_names = _names(inputs, runner.get_input_details() if runner else {})
    output_names = _names(outputs, runner.get_output_details() if runner else {})
    declared = [
        Input(name, tuple(int(size) if size > 0 else None for size in port["shape_signature"]), np.dtype(port["dtype"]))
        for name, port in zip(input_names, inputs, strict=True)
    ]
    return FixedSource(proto, declared, output_names, lambda: run)


def _names(ports: Sequence[dict], signature: dict[str, dict]) -> list[str]:
    """The names that the model's author gave, where its signature has them."""
    given = {port["index"]: name for name, port in signature.items()}
    return [given.get(port["index"], port["name"]) for port in ports]


def _require_supported(content: bytes) -> None:
    if not schema.Model.ModelBufferHasIdentifier(content, 0):
        raise ValueError("it lacks the format's identifier")
    model = schema.ModelT.InitFromPackedBuf(content)
    kinds = [_kind(code) for code in model.operatorCodes or []]
    for graph in model.subgraphs:
        if any(tensor.quantization and tensor.quantization.scale is not None for tensor in graph.tensors):
            raise UnsupportedModelError(QUANTISED)
        names = {kinds[op.opcodeIndex]: graph.tensors[op.outputs[0]].name.decode() for op in graph.operators or []}
        require_allowed(names, TFLITE)


def _kind(code: Any) -> str:
    if code.customCode:
        return f"custom {code.customCode.decode()}"
    return _BUILTINS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "unknown")
