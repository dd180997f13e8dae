"""Reads a data set for `evaluate`, and names the flag that mends one saved in another form than the model takes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from keras_mnbab.validation import OpenShape, fit_shape, numbers


def read_array(path: Path) -> np.ndarray:
    with _opened(path, ".npy file of numbers, as numpy.save writes") as file:
        return np.lib.format.read_array(file)


def read_arrays(path: Path, keys: Sequence[str]) -> list[np.ndarray]:
    """The arrays with these names, which have an entry for each sample."""
    with _opened(path, ".npz file of numbers, as numpy.savez(path, x=x, y=y) writes") as file:
        archive = np.lib.npyio.NpzFile(file)
        found = {key: np.atleast_1d(archive[key]) for key in keys if key in archive}
    if set(found) != set(keys):
        raise ValueError(f"{path} holds {archive.files}, not {list(keys)}. Name its arrays with --inputs and --labels.")
    if len({len(array) for array in found.values()}) > 1:
        shapes = {key: array.shape for key, array in found.items()}
        raise ValueError(f"The arrays of {path} must have the same number of samples on their first axis: {shapes}.")
    return [found[key] for key in keys]


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        try:
            yield file
        except MemoryError:
            raise
        except Exception:  # Damage surfaces as errors of many types, from zipfile, zlib, tokenize and NumPy.
            raise ValueError(f"{path} is not a whole {kind}.") from None


def scaled(array: np.ndarray, name: str, divisor: float | None) -> np.ndarray:
    if divisor is None and array.dtype == np.uint8:
        raise ValueError(
            f"`{name}` is saved as uint8. Pass --divide-by 255 if the model takes values from 0 to 1, "
            "or --divide-by 1 if it takes them as they are."
        )
    if divisor is not None and not 0 < divisor < np.inf:
        raise ValueError(f"--divide-by must be above 0. Received: {divisor:g}.")
    return array if divisor is None else numbers(array, name) / divisor


def arranged(arrays: Sequence[np.ndarray], wanted: Mapping[str, OpenShape], channels_last: bool) -> dict:
    """The arrays by input name, each with its channels where the model has them."""
    if len(arrays) != len(wanted):
        raise ValueError(f"The model has inputs {list(wanted)}. Name one array for each, in order, with --inputs.")
    inputs = {}
    for array, (name, shape) in zip(arrays, wanted.items(), strict=True):
        moved = np.moveaxis(array, -1, 1) if array.ndim > 2 else array
        if not channels_last and fit_shape(array.shape[1:], shape) is None and fit_shape(moved.shape[1:], shape):
            raise ValueError(
                f"The samples have shape {array.shape[1:]}, but the model takes {shape}. "
                "Pass --channels-last to move their last axis first."
            )
        inputs[name] = moved if channels_last else array
    return inputs
