"""A model as bytes, for a worker that shares neither memory nor disk with the caller."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from keras_mnbab.evaluation.digests import model_digest
from keras_mnbab.graph.model import Model
from keras_mnbab.graph.sources import load, open_source
from keras_mnbab.quiet import quietly
from keras_mnbab.search.engine import Engine
from keras_mnbab.search.options import Options


@dataclass(frozen=True, eq=False, repr=False)
class Parcel:
    """`files` holds the model called `name`. `classes` is None unless it was a live Keras model."""

    name: str
    files: dict[str, bytes]
    classes: bytes | None
    trusted: bool
    shapes: list[tuple[int, ...]]
    digest: str
    options: bytes

    @classmethod
    def of(cls, origin: Any, trusted: bool, model: Model, options: Options) -> "Parcel":
        """`origin` is the path or live model that `model` was read from."""
        with tempfile.TemporaryDirectory() as folder:
            path, classes = _on_disk(origin, Path(folder))
            found = filter(Path.is_file, [path, *path.rglob("*")])
            files = {file.relative_to(path.parent).as_posix(): file.read_bytes() for file in found}
        shapes = [port.shape for port in model.inputs.ports]
        return cls(path.name, files, classes, trusted, shapes, model_digest(model), cloudpickle.dumps(options))

    def open(self) -> Engine:
        """An engine for the model, once that is known to compute what the caller's does."""
        with tempfile.TemporaryDirectory() as folder:
            for name, data in self.files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(data)
            path = Path(folder, self.name)
            with quietly():
                origin = path if self.classes is None else _revive(path, self.classes)
                source = open_source(origin, trusted=self.trusted)
            model = load(source, self.shapes)
        if model_digest(model) != self.digest:
            raise ValueError(
                "A worker's copy of the model differs from the original. Its file may have changed since it was "
                "opened, a custom layer may not save all its settings, or the worker may have other library versions."
            )
        return Engine(model, cloudpickle.loads(self.options))


def _on_disk(origin: Any, folder: Path) -> tuple[Path, bytes | None]:
    """One file or directory that holds the whole model, written in `folder` if need be, and its custom classes."""
    if isinstance(origin, Path):
        return _inlined(origin, folder) if origin.name.lower().endswith((".onnx", ".onnx.gz")) else origin, None
    keras = sys.modules.get("keras")
    if keras is not None and isinstance(origin, keras.Model):
        origin.save(folder / "live.keras")
        return folder / "live.keras", cloudpickle.dumps(_custom_objects(origin))
    import tensorflow as tf

    tf.saved_model.save(origin, str(folder / "module"), signatures=getattr(origin, "signatures", None))
    return folder / "module", None


def _inlined(path: Path, folder: Path) -> Path:
    """An ONNX file may keep its weights in others."""
    from keras_mnbab.graph.from_onnx.files import read

    (folder / "whole.onnx").write_bytes(read(path).SerializeToString())
    return folder / "whole.onnx"


def _custom_objects(model: Any) -> dict[str, Any]:
    import keras

    from keras_mnbab.graph.from_keras.wiring import layers_in

    layers = layers_in(model)
    functions = [getattr(layer, name, None) for layer in layers for name in ("activation", "function")]
    used = [code for code in (*map(type, layers), *functions) if hasattr(code, "__name__")]
    return {keras.saving.get_registered_name(code): code for code in used if not code.__module__.startswith("keras.")}


def _revive(path: Path, classes: bytes) -> Any:
    """The caller had this model live, so its code is already trusted."""
    import keras

    return keras.saving.load_model(path, cloudpickle.loads(classes), compile=False, safe_mode=False)
