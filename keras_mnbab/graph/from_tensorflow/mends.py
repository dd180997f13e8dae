"""Rewrites for the operations that tf2onnx lacks or gets wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

NodeDef = tf.compat.v1.NodeDef


def constant(name: str, value: np.ndarray) -> Any:
    node = NodeDef(name=name, op="Const")
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    node.attr["dtype"].type = node.attr["value"].tensor.dtype
    return node


def _scalar(node: Any, value: float) -> Any:
    return constant(f"{node.name}/scalar", np.array(value, tf.as_dtype(node.attr["T"].type).as_numpy_dtype))


def _erfc(node: Any) -> list[Any]:
    """`1 - erf(x)`. TensorFlow's GELU uses Erfc."""
    one, erf = _scalar(node, 1), NodeDef(name=f"{node.name}/erf", op="Erf", input=node.input, attr=node.attr)
    return [one, erf, NodeDef(name=node.name, op="Sub", input=[one.name, erf.name], attr=node.attr)]


def _pad(node: Any) -> list[Any]:
    """tf2onnx merges a Pad into a dilated convolution and drops that convolution's own padding. It leaves PadV2."""
    zero = _scalar(node, 0)
    return [zero, NodeDef(name=node.name, op="PadV2", input=[*node.input, zero.name], attr=node.attr)]


_REWRITES = {"Erfc": _erfc, "Pad": _pad}


def mended(node: Any) -> list[Any]:
    """The TensorFlow nodes to convert in place of this one."""
    return _REWRITES[node.op](node) if node.op in _REWRITES else [node]


def _clip(low: float, high: float) -> Callable[..., None]:
    def handler(graph: Any, node: Any, *_: Any) -> None:
        limits = [graph.make_const(f"{node.name}/{limit}", np.array(limit, np.float32)) for limit in (low, high)]
        node.type = "Clip"
        graph.replace_inputs(node, [node.input[0], *(limit.output[0] for limit in limits)])

    return handler


def _gelu(graph: Any, node: Any, *_: Any) -> None:
    node.type = "Gelu"
    node.set_attr("approximate", "tanh" if node.get_attr_value("approximate") else "none")


TFLITE_HANDLERS: dict[str, tuple[Callable[..., None], list]] = {
    "TFL_RELU_0_TO_1": (_clip(0, 1), []),
    "TFL_RELU_N1_TO_1": (_clip(-1, 1), []),
    "TFL_GELU": (_gelu, []),
}
"""tf2onnx's `custom_op_handlers` for TFLite."""
