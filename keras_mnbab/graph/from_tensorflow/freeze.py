"""A concrete function as one flat graph: calls inlined, variables as constants, and inputs of fixed shape."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_tensorflow.mends import NodeDef, constant, mended
from keras_mnbab.graph.from_tensorflow.operations import CALLS, COPIES, TENSORFLOW, require_allowed


class FlatGraph:
    """Every node that calling the function could run, checked against the allowed operations.

    Tensors are named `node:index`. Calls and copies leave no node, only an alias for each of their outputs.
    """

    def __init__(self, function: Any):
        definition = function.graph.as_graph_def()
        self._function = function
        self._library = {entry.signature.name: entry for entry in definition.library.function}
        self._nodes: dict[str, Any] = {}
        self._aliases: dict[str, str] = {}
        self._inline(definition.node, "")
        require_allowed({node.op: name for name, node in self._nodes.items()}, TENSORFLOW)

    @property
    def uses_bfloat16(self) -> bool:
        types = {value.type for node in self._nodes.values() for value in node.attr.values()}
        return tf.bfloat16.as_datatype_enum in types

    def _inline(self, nodes: Sequence[Any], scope: str) -> None:
        for node in nodes:
            name = scope + node.name
            inputs = [_tensor(scope, source) for source in node.input if not source.startswith("^")]
            if node.op in CALLS:
                self._inline_call(name, self._library[node.attr["f"].func.name], inputs)
            elif node.op in COPIES:
                self._aliases.update({f"{name}:{i}": source for i, source in enumerate(inputs)})
            else:
                attributes = {key: value for key, value in node.attr.items() if not key.startswith("_")}
                self._nodes[name] = NodeDef(name=name, op=node.op, input=inputs, attr=attributes)

    def _inline_call(self, name: str, callee: Any, inputs: Sequence[str]) -> None:
        scope = f"{name}/call/"
        for argument, source in zip(callee.signature.input_arg, inputs, strict=True):
            self._aliases[_tensor(scope, argument.name)] = source
        for i, result in enumerate(callee.signature.output_arg):
            self._aliases[f"{name}:{i}"] = _tensor(scope, callee.ret[result.name])
        self._inline(callee.node_def, scope)

    def frozen(self, shapes: Sequence[tuple[int, ...]]) -> tuple[Any, list[str], list[str]]:
        """A `tf.Graph` with the present weights, and the names of its inputs and outputs."""
        fed, captured = self._function.inputs[: len(shapes)], self._function.inputs[len(shapes) :]
        nodes = dict(self._nodes)
        for tensor, value in zip(captured, captured_values(self._function), strict=True):
            nodes[tensor.op.name] = constant(tensor.op.name, value)
        results = [self._resolved(tensor.name) for tensor in self._function.outputs]
        definition = tf.compat.v1.GraphDef(versions=self._function.graph.graph_def_versions)
        definition.node.extend(self._needed(nodes, results))
        with tf.Graph().as_default() as graph:
            inputs = {t.name: tf.compat.v1.placeholder(t.dtype, shape) for t, shape in zip(fed, shapes, strict=True)}
            present = {f"{node.name}:0" for node in definition.node}
            used = {name: tensor for name, tensor in inputs.items() if name in present}
            outputs = [tf.identity(tensor) for tensor in tf.import_graph_def(definition, used, results, "model")]
        return graph, [tensor.name for tensor in inputs.values()], [tensor.name for tensor in outputs]

    def _needed(self, nodes: Mapping[str, Any], results: Sequence[str]) -> list[Any]:
        found, waiting = {}, list(results)
        while waiting:
            name = waiting.pop().partition(":")[0]
            if name not in found:
                inputs = [self._resolved(source) for source in nodes[name].input]
                found[name] = NodeDef(name=name, op=nodes[name].op, input=inputs, attr=nodes[name].attr)
                waiting.extend(inputs)
        return [part for node in found.values() for part in mended(node)]

    def _resolved(self, tensor: str) -> str:
        while tensor in self._aliases:
            tensor = self._aliases[tensor]
        return tensor


def captured_values(function: Any) -> list[np.ndarray]:
    """The present value of each variable or constant that the function captures."""
    variables = {id(variable.handle): variable for variable in function.variables}
    values = [variables.get(id(tensor), tensor) for tensor in function.captured_inputs]
    if any(value.dtype == tf.resource for value in values):
        raise UnsupportedModelError("The model uses a resource other than a variable. Export only its numeric part.")
    return [value.numpy() for value in values]


def _tensor(scope: str, source: str) -> str:
    """The full name for `node`, `node:index` or, inside a function, `node:output:index`."""
    node, *rest = source.split(":")
    return f"{scope}{node}:{rest[-1] if rest else 0}"
