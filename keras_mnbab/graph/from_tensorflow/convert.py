"""tf2onnx, without its optimisers: they would reorder the model's arithmetic."""

import logging
from typing import Any

import onnx
from tf2onnx.tfonnx import process_tf_graph

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_onnx.files import trimmed
from keras_mnbab.graph.refusals import one_line

_OPSET = 18

logging.getLogger("tf2onnx").addHandler(logging.NullHandler())


def to_onnx(graph: Any, **options: Any) -> onnx.ModelProto:
    try:
        model = process_tf_graph(graph, opset=_OPSET, **options).make_model("converted")
    except Exception as error:  # tf2onnx raises errors of every kind
        raise UnsupportedModelError(
            f"tf2onnx cannot convert the model ({one_line(error)}). Pass the Keras model or an ONNX export instead."
        ) from error
    return trimmed(model)
