"""The way in: open a model or a file of any supported kind, and load it as a checked `Model`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np

from keras_mnbab.graph.check import check
from keras_mnbab.graph.model import Model, Source

_KINDS = "a Keras model, a tf.Module, a SavedModel directory, or a .keras, .h5, .onnx, .onnx.gz or .tflite file"
_INSTALL = "it: run `pip install tensorflow tf2onnx`, or pass the model as a .keras or .onnx file."


def open_source(model_or_path: Any, *, trusted: bool = False) -> Source:
    """Opens a live model or a file. `trusted` lets a Keras file run the Python code that it holds.

    Each reader is imported only when it is needed, so an ONNX file never waits for TensorFlow.
    """
    if isinstance(model_or_path, str | os.PathLike):
        return _open_path(Path(model_or_path), trusted)
    packages = {kind.__module__.partition(".")[0] for kind in type(model_or_path).__mro__}
    if "keras" in packages:
        from keras_mnbab.graph.from_keras import open_keras

        return open_keras(model_or_path, trusted=trusted)
    if "tensorflow" in packages:
        with _needing_tensorflow(f"A TensorFlow module needs {_INSTALL}"):
            from keras_mnbab.graph.from_tensorflow import ModuleSource

        return ModuleSource(model_or_path)
    raise TypeError(f"Expected {_KINDS}. Received: an object of type {type(model_or_path).__name__}.")


def _open_path(path: Path, trusted: bool) -> Source:
    name = path.name.lower()
    if not path.exists():
        raise FileNotFoundError(f"There is no model at {path}.")
    if name.endswith((".keras", ".h5", ".hdf5")):
        with _needing_tensorflow("Keras is set to use TensorFlow. Install that, or set KERAS_BACKEND=jax."):
            from keras_mnbab.graph.from_keras import open_keras

        return open_keras(path, trusted=trusted)
    if path.is_dir():
        if not (path / "saved_model.pb").is_file():
            raise ValueError(f"{path} is a directory, but not a SavedModel: it has no saved_model.pb.")
        with _needing_tensorflow(f"The SavedModel {path} needs {_INSTALL}"):
            from keras_mnbab.graph.from_tensorflow import open_saved_model

        return open_saved_model(path)
    if name.endswith((".onnx", ".onnx.gz")):
        from keras_mnbab.graph.from_onnx import open_onnx

        return open_onnx(path)
    if name.endswith(".tflite"):
        with _needing_tensorflow(f"The TFLite model {path} needs {_INSTALL}"):
            from keras_mnbab.graph.from_tensorflow import open_tflite

        return open_tflite(path)
    if name == "saved_model.pb":
        raise ValueError(f"{path} is only a part of a SavedModel. Pass its directory.")
    raise ValueError(f"Expected {_KINDS}. Received: {path}.")


@contextmanager
def _needing_tensorflow(advice: str) -> Iterator[None]:
    """Wraps an import that fails in an install without TensorFlow."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in ("tensorflow", "tf2onnx"):
            raise
        raise ValueError(f"The package `{package}` is not installed. {advice}") from None


def load(source: Source, shapes: Sequence[Sequence[int]] | None = None) -> Model:
    """Reads the source's present weights, and checks the graph against the source itself.

    `shapes` has each input's shape, without the batch axis. It is needed only if the model leaves a size open.
    """
    with np.errstate(all="ignore"):
        return check(source.read(_resolved(source.input_shapes, shapes)))


def _resolved(
    declared: dict[str, tuple[int | None, ...]], shapes: Sequence[Sequence[int]] | None
) -> list[tuple[int, ...]]:
    if shapes is None:
        for name, shape in declared.items():
            if None in shape:
                raise ValueError(
                    f"The model leaves the shape of input '{name}' open: {shape}. "
                    "Pass data of the shape to verify, or save the model with a fixed input shape."
                )
        return cast(list[tuple[int, ...]], list(declared.values()))
    if len(shapes) != len(declared):
        raise ValueError(f"Expected a shape for each of the inputs {list(declared)}. Received: {list(shapes)}.")
    for (name, expected), given in zip(declared.items(), shapes, strict=True):
        pairs = zip(expected, given, strict=False)
        if len(given) != len(expected) or any(size < 1 or wanted not in (None, size) for wanted, size in pairs):
            raise ValueError(f"Expected shape {expected} for input '{name}'. Received: {tuple(given)}.")
    return [tuple(map(int, shape)) for shape in shapes]
