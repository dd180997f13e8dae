"""SavedModel directories, and live `tf.Module` objects."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_onnx.source import Input, build_model
from keras_mnbab.graph.from_tensorflow.convert import to_onnx
from keras_mnbab.graph.from_tensorflow.freeze import FlatGraph, captured_values
from keras_mnbab.graph.model import Model
from keras_mnbab.graph.refusals import one_line
from keras_mnbab.graph.xla import or_by_xla

_BFLOAT16_EPSILON = 2.0**-7


class ModuleSource:
    """A module's serving function. Its variables last only as long as the module, so that is kept too."""

    def __init__(self, module: Any):
        self._module, self._function = module, _serving_function(module)
        self._graph = FlatGraph(self._function)
        self._call = or_by_xla(self._function, tf.function(self._function, autograph=False, jit_compile=True))
        self._arguments = tf.nest.flatten(self._function.structured_input_signature)
        specs = [argument for argument in self._arguments if isinstance(argument, tf.TensorSpec)]
        self._inputs = [_declared(spec, tensor) for spec, tensor in zip(specs, self._function.inputs, strict=False)]

    @property
    def input_shapes(self) -> dict[str, tuple[int | None, ...]]:
        return {declared.name: declared.shape for declared in self._inputs}

    def read(self, shapes: Sequence[tuple[int, ...]]) -> Model:
        full = [declared.batch + shape for declared, shape in zip(self._inputs, shapes, strict=True)]
        graph, inputs, outputs = self._graph.frozen(full)
        proto = to_onnx(graph, input_names=inputs, output_names=outputs)
        structure = self._function.structured_outputs
        named = isinstance(structure, Mapping) and len(structure) == len(outputs)
        names = sorted(structure) if named else [f"output_{i}" for i in range(len(outputs))]
        model = build_model(proto, self._inputs, shapes, names, lambda: self._run)
        # tf2onnx writes float16 for bfloat16, which is eight times coarser.
        return replace(model, precision=_BFLOAT16_EPSILON) if self._graph.uses_bfloat16 else model

    def version(self) -> object:
        return [hashlib.sha256(value.tobytes()).digest() for value in captured_values(self._function)]

    def _run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        tensors = map(tf.constant, arrays)
        flat = [next(tensors) if isinstance(argument, tf.TensorSpec) else argument for argument in self._arguments]
        args, kwargs = tf.nest.pack_sequence_as(self._function.structured_input_signature, flat)
        try:
            with tf.device("/CPU:0"):  # a GPU would round float32 products to TensorFloat-32
                return [np.asarray(tensor) for tensor in tf.nest.flatten(self._call(*args, **kwargs))]
        except tf.errors.OpError as error:
            raise ValueError(f"TensorFlow cannot run the model: {one_line(error)}") from error


def open_saved_model(path: Path) -> ModuleSource:
    try:
        _require_inert(SavedModel.FromString((path / "saved_model.pb").read_bytes()))
        with tf.device("/CPU:0"):  # where it is replayed
            module = tf.saved_model.load(str(path))
    except UnsupportedModelError:
        raise
    except (DecodeError, LookupError, OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
        raise ValueError(f"{path} is not a readable SavedModel: {one_line(error)}") from error
    return ModuleSource(module)


def _require_inert(saved: Any) -> None:
    """Loading runs a file's functions only to restore a TensorFlow 1 graph, a resource or a custom saveable."""
    if not saved.meta_graphs:
        raise ValueError("it holds no graph")
    for graph in saved.meta_graphs:
        if not graph.HasField("object_graph_def"):
            raise UnsupportedModelError(
                "Loading a TensorFlow 1 SavedModel runs operations from the file. If you trust it, "
                "convert it with `python -m tf2onnx.convert --saved-model DIR --output model.onnx`."
            )
        for node in graph.object_graph_def.nodes:
            if node.WhichOneof("kind") == "resource" or node.saveable_objects or node.registered_saver:
                raise UnsupportedModelError(
                    "The SavedModel holds a lookup table or another resource, and loading that runs operations "
                    "from the file. Export only the numeric part of the model."
                )


def _serving_function(module: Any) -> Any:
    if isinstance(module, tf.types.experimental.ConcreteFunction):
        return module
    if signatures := dict(getattr(module, "signatures", {})):
        if len(signatures) > 1 and "serving_default" not in signatures:
            raise ValueError(f"The model has the signatures {list(signatures)}. Pass one: `loaded.signatures[name]`.")
        return signatures.get("serving_default", next(iter(signatures.values())))
    try:
        traceable = module if isinstance(module, tf.types.experimental.PolymorphicFunction) else module.__call__
        return traceable.get_concrete_function()
    except (AttributeError, TypeError) as error:
        raise ValueError(
            "The module has no input signature. Decorate its `__call__` with "
            "`@tf.function(input_signature=[tf.TensorSpec([None, ...])])`, or save it with `signatures=`."
        ) from error


def _declared(spec: Any, tensor: Any) -> Input:
    name = spec.name or tensor.op.name
    if spec.shape.rank is None:
        raise UnsupportedModelError(f"Input {name!r} has an unknown rank. Give its `tf.TensorSpec` a shape.")
    return Input(name, tuple(spec.shape), np.dtype(spec.dtype.as_numpy_dtype))
