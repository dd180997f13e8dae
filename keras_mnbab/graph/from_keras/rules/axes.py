"""Handling of axes that several rules share."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.piecewise import Axes
from keras_mnbab.graph.tensor import Tape, Tensor


def tensors_in(structure: Any) -> Iterator[Tensor]:
    return (leaf for leaf in keras.tree.flatten(structure) if isinstance(leaf, Tensor))


def tape_of(structure: Any) -> Tape:
    return next(tensors_in(structure)).tape


def sample_axes(x: Tensor, axes: Axes) -> list[int]:
    """Axes along which entries meet, counted from 0, with `None` for all. The batch axis is refused."""
    chosen = list(range(x.ndim)) if axes is None else [int(axis) % x.ndim for axis in np.ravel(axes)]
    if 0 in chosen and x.shape[0] == 1:
        raise UnsupportedModelError("It mixes the samples of a batch. Give it an `axis` that leaves out axis 0.")
    return chosen


def moved(x: Tensor, source: Any, destination: Any) -> Tensor:
    return x.rearranged(lambda index: np.moveaxis(index, source, destination))


def along(x: Tensor, axes: Axes, function: Callable[[Tensor], Tensor]) -> Tensor:
    """A function that works along the last axis and keeps the shape, applied along `axes` taken together."""
    chosen = sample_axes(x, axes)
    last = range(-len(chosen), 0)
    rows = moved(x, chosen, last)
    return moved(function(rows.reshape((*rows.shape[: -len(chosen)], -1))).reshape(rows.shape), last, chosen)


def channels_last(x: Tensor, data_format: str | None, function: Callable[[Tensor], Tensor]) -> Tensor:
    """A function of `[batch, *spatial, channels]`, applied to either layout."""
    if (data_format or keras.config.image_data_format()) == "channels_last":
        return function(x)
    return moved(function(moved(x, 1, -1)), -1, 1)
