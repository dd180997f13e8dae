"""Running the original model on flat batches, compiled once."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import keras
import numpy as np

from keras_mnbab.backend.clock import one_off
from keras_mnbab.graph.from_keras.cpu import jax_cpu, on_cpu
from keras_mnbab.graph.from_keras.registry import constant
from keras_mnbab.graph.from_keras.wiring import layers_in
from keras_mnbab.graph.model import Layout
from keras_mnbab.graph.refusals import one_line
from keras_mnbab.graph.xla import or_by_xla

Compiled = Callable[[list[Any]], list[Any]]


class Runner:
    """`Model.run` for a Keras model, with its present weights. `structure` is the nesting of its inputs.

    If the model fixes its `batch_size`, batches are cut and padded to that.
    """

    def __init__(self, model: keras.Layer, structure: Any, inputs: Layout, batch_size: int | None):
        self._model = model
        self._structure = structure
        self._inputs = inputs
        self._batch_size = batch_size
        self._sizes: set[int] = set()  # XLA compiles each batch size as it first meets it
        compiler = {"tensorflow": self._for_tensorflow, "jax": self._for_jax}.get(keras.backend.backend())
        self._compiled: Compiled = compiler() if compiler else self._infer

    def __call__(self, x: np.ndarray) -> np.ndarray:
        size = self._batch_size or max(len(x), 1)
        padded = np.resize(x, (max(-(-len(x) // size), 1), size, self._inputs.size))
        with nullcontext() if size in self._sizes else one_off():
            self._sizes.add(size)
            return np.concatenate([self._run(batch) for batch in padded])[: len(x)]

    def _run(self, batch: np.ndarray) -> np.ndarray:
        """Each dtype is given by name, since JAX would otherwise narrow float64."""
        pieces = zip(self._inputs.split(batch), self._inputs.ports, strict=True)
        with on_cpu():
            tensors = [keras.ops.convert_to_tensor(x.astype(port.dtype), port.dtype.name) for x, port in pieces]
            try:
                outputs = [constant(y).reshape(len(batch), -1) for y in self._compiled(tensors)]
            except MemoryError:
                raise
            except Exception as error:  # Keras passes on whatever a layer or its back end raises
                raise ValueError(f"Keras cannot run the model: {one_line(error)}") from error
        return np.concatenate(outputs, axis=1, dtype=np.float64)

    def _infer(self, arrays: list[Any], state: Any = ()) -> list[Any]:
        """The scope discards updates: some augmentation layers advance their seeds even at inference."""
        with on_cpu(), keras.StatelessScope(state):
            inputs = keras.tree.pack_sequence_as(self._structure, arrays)
            return keras.tree.flatten(self._model(inputs, training=False))

    def _infer_with(self, arrays: list[Any], values: list[Any]) -> list[Any]:
        return self._infer(arrays, list(zip(self._model.weights, values, strict=True)))

    def _for_tensorflow(self) -> Compiled:
        import tensorflow as tf

        specs = [tf.TensorSpec((self._batch_size, *port.shape), port.dtype) for port in self._inputs.ports]
        function = tf.function(lambda arrays: self._infer(arrays), autograph=False)
        traced = cache(lambda: function.get_concrete_function(specs))
        xla = tf.function(self._infer_with, autograph=False, jit_compile=True)

        def by_xla(arrays: list[Any]) -> list[Any]:
            """XLA cannot read variables on another device, so it gets copies."""
            return xla(arrays, [tf.identity(weight.value) for weight in self._model.weights])

        # TensorFlow's graph optimiser loses the padding when it fuses it into a Conv3D. XLA does not.
        if any(isinstance(layer, keras.layers.ZeroPadding3D) for layer in layers_in(self._model)):
            return by_xla
        return or_by_xla(lambda arrays: traced()(arrays), by_xla)

    def _for_jax(self) -> Compiled:
        """The weights are arguments, so new values need no compilation. They may lie on any device."""
        import jax

        weights, compiled = self._model.weights, jax.jit(self._infer_with)
        return lambda arrays: compiled(arrays, jax.device_put([weight.value for weight in weights], jax_cpu()))
