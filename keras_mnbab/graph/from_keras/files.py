"""Loading `.keras` and `.h5` files, without running code from them unless they are trusted."""

import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_keras.isolation import random_state_kept
from keras_mnbab.graph.from_keras.keras2 import upgrade

_HOLDS_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")


def load_file(path: Path, trusted: bool) -> keras.Model:
    """The model in a file, uncompiled. Whatever is wrong with the file, the error has one line."""
    if path.is_dir():
        raise ValueError(f"{path} is a directory. Save the model as one file, or load it and pass the model itself.")
    try:
        with random_state_kept(), warnings.catch_warnings(action="ignore"):
            return _load_archive(path, trusted) if path.suffix.lower() == ".keras" else _load_hdf5(path, trusted)
    except UnsupportedModelError:
        raise
    except Exception as error:
        raise _explained(path, error) from error


def _load_archive(path: Path, trusted: bool) -> keras.Model:
    with zipfile.ZipFile(path) as archive:
        if _is_keras2(json.loads(archive.read("metadata.json"))):
            raise UnsupportedModelError(f"{path} is a Keras 2 archive. Save it from Keras 2 as .h5 or as a SavedModel.")
        config = json.loads(archive.read("config.json"))
    return _load(path, config, trusted)


def _load_hdf5(path: Path, trusted: bool) -> keras.Model:
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ValueError("it holds no architecture, so save it with `model.save` rather than `save_weights`")
        config, old = json.loads(file.attrs["model_config"]), _is_keras2(file.attrs)
    if not old:
        return _load(path, config, trusted)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copyfile(path, Path(folder, "upgraded.h5")))
        with h5py.File(copy, "r+") as file:
            file.attrs["model_config"] = json.dumps(upgrade(config))
        return _load(copy, config, trusted)


def _load(path: Path, config: Any, trusted: bool) -> keras.Model:
    for entry in _objects(config):
        if entry["class_name"] in _HOLDS_CODE and not trusted:
            raise UnsupportedModelError(
                f"'{entry['config'].get('name', 'lambda')}' ({entry['class_name']}) would run code from the file. "
                "If you trust the file, pass trusted=True, or --trusted on the command line."
            )
    return keras.saving.load_model(path.resolve(), compile=False, safe_mode=not trusted)


def _is_keras2(metadata: Any) -> bool:
    version = metadata.get("keras_version", "")
    return (version.decode() if isinstance(version, bytes) else version).startswith("2.")


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    """Every serialised object in a configuration, outer ones first."""
    if isinstance(config, dict) and "class_name" in config:
        yield config
    if isinstance(config, dict | list):
        for child in config.values() if isinstance(config, dict) else config:
            yield from _objects(child)


def _explained(path: Path, error: BaseException) -> ValueError:
    """Keras wraps the cause in pages of configuration, once for each level of nesting."""
    while error.__context__ and not error.__suppress_context__ and "Exception encountered" in str(error):
        error = error.__context__
    cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")[:200]
    if cause.startswith(("Could not locate", "Unknown layer", "Unknown activation")):
        return UnsupportedModelError(
            f"{path} needs custom code. {cause}. Load it with `keras.saving.load_model` and pass the model itself."
        )
    return ValueError(f"Cannot read {path} as a Keras model: {cause}.")
