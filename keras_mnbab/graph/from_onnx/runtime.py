"""ONNX Runtime, for a whole model or for a single node."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from keras_mnbab.graph.from_onnx.rules import Call
from keras_mnbab.graph.refusals import one_line

Runtime = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
"""Maps a model's input arrays to its output arrays, both in order."""

IR_VERSION = 10
"""The file version given to ONNX Runtime, which rejects the newest ones whatever they hold."""


def start(model: onnx.ModelProto) -> Runtime:
    """A quiet session that keeps to one thread, so that it never competes with the search."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    names = [port.name for port in model.graph.input]
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # its errors share no narrower base class
        raise ValueError(f"ONNX Runtime cannot load the model: {one_line(error)}") from error

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            return session.run(None, dict(zip(names, arrays, strict=True)))
        except Exception as error:
            raise ValueError(f"ONNX Runtime cannot run the model: {one_line(error)}") from error

    return run


def start_node(call: Call, fed: Mapping[int, np.ndarray]) -> Runtime:
    """The node alone. It takes arrays like those in `fed` at their places, and keeps its other inputs."""
    node = onnx.NodeProto()
    node.CopyFrom(call.node)
    node.input[:] = ["" if value is None else f"input{place}" for place, value in enumerate(call.inputs)]
    node.output[:] = [f"output{place}" for place in range(len(node.output))]
    inputs = [
        helper.make_tensor_value_info(node.input[place], helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for place, array in fed.items()
    ]
    constants = [
        numpy_helper.from_array(value, node.input[place])
        for place, value in enumerate(call.inputs)
        if value is not None and place not in fed
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], "node", inputs, outputs, constants)
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", call.opset)])
    for output in onnx.shape_inference.infer_shapes(model).graph.output:
        call.tape.require_room(math.prod(dim.dim_value for dim in output.type.tensor_type.shape.dim))
    return start(model)
