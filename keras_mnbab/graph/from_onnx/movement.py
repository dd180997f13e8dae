"""Rules for operators that only move, copy or describe entries."""

import math

import numpy as np
import onnx

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import spatial
from keras_mnbab.graph.from_onnx.rules import Call, Value, rule
from keras_mnbab.graph.from_onnx.runtime import start_node
from keras_mnbab.graph.tensor import ZERO, Tensor

_DATA_OPERANDS = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Trilu"), (0,)),
    **dict.fromkeys(("Slice", "Split", "Gather", "GatherElements", "GatherND", "Compress", "CenterCropPad"), (0,)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth", "ReverseSequence", "MaxUnpool"), (0,)),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), (0, 2)),
    "Where": (1, 2),
}
"""The inputs whose entries each operator moves. Its other inputs say where to."""

_MAX_LABEL = 2**24
"""Entries are labelled in float32, the one type that all of these operators take."""


@rule(*_DATA_OPERANDS, integers=True)
def move(call: Call) -> list[Value]:
    """Runs the operator itself on the labels 1, 2, ... of the entries, and sees where each lands. 0 is a zero."""
    places = _DATA_OPERANDS.get(call.node.op_type, (0,))
    call.require_constants(except_at=places)
    if call.get("reduction", "none") != "none":
        raise UnsupportedModelError("A scatter with a reduction is not supported.")
    parts = [call.inputs[place].reshape(-1) for place in places]
    entries = parts[0] if len(parts) == 1 else call.tape.concatenate(parts, 0)
    if entries.shape[0] > _MAX_LABEL:
        raise UnsupportedModelError(f"It moves more than the limit of {_MAX_LABEL:,} entries. Use a smaller input.")
    runs = np.split(np.arange(1, entries.shape[0] + 1, dtype=np.float32), np.cumsum([part.shape[0] for part in parts]))
    labels = {place: run.reshape(call.inputs[place].shape) for place, run in zip(places, runs, strict=False)}
    positions = np.r_[ZERO, entries.index]
    landed = start_node(call, labels)(list(labels.values()))
    return [Tensor(call.tape, entries.value, np.asarray(positions[label.astype(np.intp)])) for label in landed]


@rule("Concat", integers=True)
def _concat(call: Call) -> Value:
    return call.tape.concatenate(call.inputs, call.get("axis"))


@rule("Pad", integers=True)
def _pad(call: Call) -> Value:
    x = call.x
    widths = np.zeros((x.ndim, 2), int)
    widths[call.get("axes", slice(None), at=3)] = np.reshape(call.get("pads", at=1), (2, -1)).T
    value = np.asarray(call.get("value", 0, at=2)).item()
    return spatial.pad(x, [(before, after) for before, after in widths], call.get("mode", "constant"), value)


@rule("Identity", integers=True)
def _identity(call: Call) -> Value:
    return call.x


@rule("Dropout")
def _dropout(call: Call) -> Value:
    if call.get("training_mode", at=2) and call.get("ratio", 0.5, at=1):
        raise UnsupportedModelError("It is random at inference. Export the model in inference mode.")
    return call.x


@rule("Cast", "CastLike", integers=True)
def _cast(call: Call) -> Value:
    target = onnx.helper.tensor_dtype_to_np_dtype(call.get("to"))
    if target not in (np.float16, np.float32, np.float64) and not np.can_cast(call.dtype, target):
        raise UnsupportedModelError(f"It rounds to {target}. Keep the model's values in floating point.")
    return call.x


@rule("Shape", integers=True)
def _shape(call: Call) -> Value:
    return np.array(call.x.shape[call.get("start") : call.get("end")], np.int64)


@rule("Size", integers=True)
def _size(call: Call) -> Value:
    return np.array(math.prod(call.x.shape), np.int64)


@rule("Constant")
def _constant(call: Call) -> Value:
    ((name, value),) = call.attributes.items()
    if name == "value":
        return onnx.numpy_helper.to_array(value)
    return np.array(value, np.float32 if name.startswith("value_float") else np.int64)
