"""Reading an ONNX file safely, and cutting it down to the nodes that its outputs need."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_onnx.runtime import IR_VERSION
from keras_mnbab.graph.refusals import known_reason, one_line

_DOMAINS = "", "ai.onnx"
_OLDEST_OPSET = 7
"""The oldest opset that ONNX Runtime implements in full."""


def read(path: Path) -> onnx.ModelProto:
    """The model with all of its weights. `onnx` refuses external data from outside the model's folder."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            model = onnx.ModelProto.FromString(file.read(onnx.checker.MAXIMUM_PROTOBUF))
        if not model.graph.output or not model.opset_import:
            raise ValueError("it holds no complete graph")
        _require_text(model.graph)
        onnx.load_external_data_for_model(model, str(path.parent))
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        if opset(model) < _OLDEST_OPSET:
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    except PermissionError:
        raise
    except (
        DecodeError,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
        zlib.error,
        onnx.checker.ValidationError,
    ) as error:
        raise ValueError(f"{path} is not a readable ONNX model: {one_line(error)}") from error
    return model


def _require_text(graph: onnx.GraphProto) -> None:
    """Protobuf hands over a damaged string as bytes."""
    names = [port.name for port in (*graph.input, *graph.output, *graph.initializer)]
    names += [name for node in graph.node for name in (node.op_type, node.name, *node.input, *node.output)]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("one of its names is not text")


def opset(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in _DOMAINS), default=_OLDEST_OPSET)


def trimmed(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with only the nodes that its outputs need, all of them standard and deterministic."""
    graph, nodes = model.graph, []
    needed = {output.name for output in graph.output}
    for node in reversed(graph.node):
        if needed.intersection(filter(None, node.output)):
            nodes.append(node)
            needed.update(name for inner in _nested(node) for name in inner.input)
    nodes.reverse()
    for node in nodes:
        for inner in _nested(node):
            _require_standard(inner)
    _require_dense(graph)
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [port for port in graph.input if port.name not in constants]
    kept = onnx.helper.make_graph(nodes, "model", inputs, graph.output, graph.initializer)
    return onnx.helper.make_model(
        kept, ir_version=IR_VERSION, opset_imports=[onnx.helper.make_opsetid("", opset(model))]
    )


def refusal(node: onnx.NodeProto, reason: object) -> UnsupportedModelError:
    return UnsupportedModelError(f"Cannot verify {describe(node)}. {reason}")


def describe(node: onnx.NodeProto) -> str:
    return f"the {node.op_type} node {node.name or ''.join(node.output[:1])!r}"


def _nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, and every node of the graphs inside it."""
    yield node
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            _require_dense(graph)
            for inner in graph.node:
                yield from _nested(inner)


def _require_dense(graph: onnx.GraphProto) -> None:
    attributes = (attribute for node in graph.node for attribute in node.attribute)
    if graph.sparse_initializer or any(attribute.HasField("sparse_tensor") for attribute in attributes):
        raise UnsupportedModelError("The model stores sparse tensors. Export it with dense weights.")


def _require_standard(node: onnx.NodeProto) -> None:
    if reason := known_reason(node.op_type):
        raise refusal(node, reason)
    if node.domain not in _DOMAINS:
        raise refusal(node, f"It is from the domain {node.domain!r}. Export the model with standard operators only.")
