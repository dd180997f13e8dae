"""Reads a data set for `evaluate`, and names the flag that mends one saved in another form than the model takes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from keras_mnbab.validation import OpenShape, fit_shape, numbers

_UNREADABLE = (ValueError, EOFError, BadZipFile, ZlibError)


def read_array(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file)
    except _UNREADABLE:
        raise ValueError(f"{path} is not a whole .npy file of numbers, as numpy.save writes.") from None


def read_arrays(path: Path, keys: Sequence[str]) -> list[np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            names = archive.files
            found = [np.atleast_1d(archive[key]) for key in keys if key in names]
    except _UNREADABLE:
        raise ValueError(
            f"{path} is not a whole .npz file of numbers, as numpy.savez(path, x=x, y=y) writes."
        ) from None
    if len(found) < len(keys):
        raise ValueError(f"{path} holds {names}, not {list(keys)}. Name its arrays with --inputs and --labels.")
    return found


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
