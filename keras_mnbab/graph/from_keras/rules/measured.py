"""Affine functions whose coefficients Keras computes itself, such as resizing. They are measured on unit inputs."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_keras.cpu import on_cpu
from keras_mnbab.graph.from_keras.registry import constant, layers, operations
from keras_mnbab.graph.from_keras.rules.axes import channels_last, moved, tensors_in
from keras_mnbab.graph.from_keras.rules.movement import move
from keras_mnbab.graph.tensor import ZERO, Tensor

MAX_PROBES = 4096
"""The most entries that an input may have where each of them takes a call to measure."""

_DATA_PLACES = {"Correlate": [0, 1], "Cross": [0, 1], "Kron": [0, 1], "Outer": [0, 1], "Scatter": [1]}


@layers("UpSampling2D")
def _upsampling(x: Tensor, *, call: Callable, data_format: str, interpolation: str) -> Tensor:
    return move(x, call=call) if interpolation == "nearest" else _resampled(x, call=call, data_format=data_format)


@layers("Resizing", "CenterCrop")
@operations("image.resize", "image.gaussian_blur")
def _resampled(x: Tensor, *, call: Callable, data_format: str) -> Tensor:
    """`rows @ image @ columns + fill`, the same for every channel: stripes of ones reveal both matrices."""
    if x.ndim != 4:
        raise UnsupportedModelError(f"It needs images with a batch and a channel axis. Received shape: {x.shape}.")
    channels = 1 if data_format == "channels_first" else -1

    @on_cpu()
    def respond(image: np.ndarray) -> np.ndarray:
        batch = keras.ops.convert_to_tensor(np.moveaxis(image[None], -1, channels), "float32")
        return np.moveaxis(constant(call(batch)), channels, -1)[0]

    def resample(x: Tensor) -> Tensor:
        height, width = x.shape[1:3]
        fill = respond(np.zeros((height, width, 1)))
        rows = respond(np.eye(height)[:, None, :].repeat(width, 1)) - fill
        columns = respond(np.eye(width)[None].repeat(height, 0)) - fill
        i, j = fill.shape[0] // 2, fill.shape[1] // 2
        result = _mixed(_mixed(x, 1, rows[:, j]), 2, columns[i] / rows[i, j].sum())
        return result + fill if fill.any() else result

    return channels_last(x, data_format, resample)


@operations("fold", "unfold", "correlate", "cross", "kron", "outer", "trapezoid", "scatter", "segment_sum")
@operations("rfft", "stft")
@operations("image.affine_transform", "image.perspective_transform", "image.map_coordinates")
@operations("image.scale_and_translate", "image.sobel_edges", "image.reconstruct_patches")
def _linear(*args: Any, source: keras.Operation, **kwargs: Any) -> Any:
    """A function that is affine in its data, which is the first argument unless `_DATA_PLACES` has others."""
    places = _DATA_PLACES.get(type(source).__name__, [0])
    x, *others = tensors_in([args, kwargs])
    if others or not any(args[place] is x for place in places):
        raise UnsupportedModelError("Only its data may depend on the input. Make its other arguments constant.")
    if x.index.size > MAX_PROBES:
        raise UnsupportedModelError(f"Its input has over {MAX_PROBES} entries. Express it as a convolution.")

    @on_cpu()
    def respond(entry: int) -> Any:
        unit = keras.ops.convert_to_tensor((np.arange(x.index.size) == entry).reshape(x.shape), "float32")
        return keras.tree.map_structure(constant, source(*(unit if arg is x else arg for arg in args), **kwargs))

    def assemble(fill: np.ndarray, *responses: np.ndarray) -> Tensor:
        matrix = np.stack([(response - fill).ravel() for response in responses], axis=1)
        return _mixed(x.reshape(-1), 0, matrix).reshape(fill.shape) + fill

    return keras.tree.map_structure(assemble, *map(respond, range(-1, x.index.size)))


def _mixed(x: Tensor, axis: int, matrix: np.ndarray) -> Tensor:
    """`matrix[out, in]` applied along an axis. One that only picks entries costs no node."""
    rows, counts = moved(x, axis, -1), np.count_nonzero(matrix, axis=1)
    if counts.max() <= 1 and np.isin(matrix, (0, 1)).all():
        return moved(rows.rearranged(lambda index: np.where(counts, index[..., matrix.argmax(1)], ZERO)), -1, axis)
    return moved(rows.mixed(csr_array(matrix)), -1, axis)
