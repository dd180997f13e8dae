"""A Keras model as a `Source`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_keras import wiring
from keras_mnbab.graph.from_keras.files import load_file
from keras_mnbab.graph.from_keras.registry import stored
from keras_mnbab.graph.from_keras.runner import Runner
from keras_mnbab.graph.from_keras.walk import Walk
from keras_mnbab.graph.model import Layout, Model, Port, Source
from keras_mnbab.graph.tensor import Tape


def open_keras(model_or_path: keras.Model | str | os.PathLike, *, trusted: bool = False) -> Source:
    """Opens a live model, a `.keras` file or an `.h5` file. Only a `trusted` file may hold code."""
    if isinstance(model_or_path, str | os.PathLike):
        return KerasSource(load_file(Path(model_or_path), trusted))
    return KerasSource(model_or_path)


class KerasSource:
    """Reads a model afresh on request, and never changes it."""

    def __init__(self, model: keras.Model):
        self._model = model
        ends: tuple[Any, Any] = wiring.ends(model) or (_inputs_as_built(model), None)
        self._symbols, self._output_symbols = ends
        self._inputs = dict(zip(_names(self._symbols, "input"), wiring.symbols_in(self._symbols), strict=True))
        self._borrowed: dict[int, keras.Variable] = {}
        self._runner: tuple[object, Runner] | None = None

    @property
    def input_shapes(self) -> dict[str, tuple[int | None, ...]]:
        return {name: tuple(symbol.shape[1:]) for name, symbol in self._inputs.items()}

    def version(self) -> object:
        """The bytes of every weight, and of the variables that custom code borrows from outside the model."""
        wiring.attach_weights(self._model, self._borrowed.values())
        return [_bytes(weight) for weight in (*self._model.weights, *self._borrowed.values())], self._statistics()

    def read(self, shapes: Sequence[tuple[int, ...]]) -> Model:
        wiring.attach_weights(self._model, self._borrowed.values())
        dtypes = [symbol.dtype for symbol in self._inputs.values()]
        tape = Tape([(1, *shape) for shape in shapes])
        walk = Walk(tape, dtypes)
        result = walk.model(self._model, keras.tree.pack_sequence_as(self._symbols, tape.inputs))
        own = set(map(id, self._model.weights))
        self._borrowed = {key: variable for key, variable in walk.variables.items() if key not in own}

        values = keras.tree.flatten(result)
        symbols = result if self._output_symbols is None else self._output_symbols
        names = _names(symbols, "output")
        for name, value in zip(names, values, strict=True):
            if value.shape[:1] != (1,):
                raise UnsupportedModelError(
                    f"Output '{name}' has shape {value.shape} for a batch of one. Keep the batch as the first axis."
                )
        output_dtypes = [getattr(symbol, "dtype", self._model.compute_dtype) for symbol in keras.tree.flatten(symbols)]
        inputs = _layout(self._symbols, list(self._inputs), shapes, dtypes)
        outputs = _layout(result, names, [value.shape[1:] for value in values], output_dtypes)
        return Model(tape.finish(values), inputs, outputs, self._runner_for(inputs), walk.precision)

    def _runner_for(self, inputs: Layout) -> Runner:
        """The last runner, unless something that it has compiled in has changed."""
        borrowed = [_bytes(variable) for variable in self._borrowed.values()]
        key = inputs, list(map(id, self._model.weights)), self._statistics(), borrowed
        if self._runner is None or self._runner[0] != key:
            batch_size = next(iter(self._inputs.values())).shape[0]
            self._runner = key, Runner(self._model, self._symbols, inputs, batch_size)
        return self._runner[1]

    def _statistics(self) -> list[bytes]:
        """What `Normalization` layers compute with: copies of their weights, which change at other times."""
        layers = [layer for layer in wiring.layers_in(self._model) if isinstance(layer, keras.layers.Normalization)]
        return [_bytes(x) for layer in layers if layer.built for x in (layer.mean, layer.variance)]


def _bytes(tensor: Any) -> bytes:
    return stored(tensor).tobytes()


def _inputs_as_built(model: keras.Model) -> Any:
    """Symbolic inputs for a subclassed model, shaped like those of its first call."""
    shapes = (model.get_build_config() or {}).get("input_shape")
    if shapes is None:
        raise ValueError(f"Model '{model.name}' does not know its input shape. Call it on a batch of data first.")
    return keras.tree.map_shape_structure(lambda s: keras.KerasTensor((None, *s[1:]), model.input_dtype), shapes)


def _names(structure: Any, default: str) -> list[str]:
    """A distinct name for each leaf: its key, or else the name of its layer, or else `default` and a number."""
    leaves = keras.tree.flatten_with_path(structure)
    if isinstance(structure, dict):
        return ["/".join(map(str, path)) for path, _ in leaves]
    names = [getattr(wiring.producer(leaf), "name", default) for _, leaf in leaves]
    return [name if names.count(name) == 1 else f"{name}_{i}" for i, name in enumerate(names)]


def _layout(structure: Any, names: list[str], shapes: Sequence[tuple[int, ...]], dtypes: list[str]) -> Layout:
    ports = tuple(Port(n, tuple(s), np.dtype(d)) for n, s, d in zip(names, shapes, dtypes, strict=True))
    return Layout(ports, "dict" if isinstance(structure, dict) else "list" if len(ports) > 1 else "array")
