"""Convolution and pooling, in any rank and either layout.

A `window` is a layer or operation with the attributes `strides`, `padding` and `dilation_rate`.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import piecewise, spatial
from keras_mnbab.graph.from_keras.registry import Rule, Value, constant, layers, operations
from keras_mnbab.graph.from_keras.rules.axes import channels_last, moved
from keras_mnbab.graph.from_keras.rules.products import biased
from keras_mnbab.graph.spatial import Pads, Sizes
from keras_mnbab.graph.tensor import Tensor


def _ranks(pattern: str, highest: int = 3) -> list[str]:
    return [pattern.format(rank) for rank in range(1, highest + 1)]


def _each(x: Tensor, setting: Any) -> list[Any]:
    """A setting for each spatial axis, from one for all or one for each."""
    return np.broadcast_to(setting, x.ndim - 2).tolist()


def _pads(x: Tensor, padding: str, window: Sizes, strides: Sizes, dilations: Sizes) -> Pads:
    if padding.lower() == "same":
        return spatial.same_pads(x.shape[1:-1], window, strides, dilations)
    return [(span - 1 if padding == "causal" else 0, 0) for span in spatial.spans(window, dilations)]


def _fixed(kernel: Value) -> np.ndarray:
    if isinstance(kernel, Tensor):
        raise UnsupportedModelError("Its kernel depends on the input. Use a weight or a constant.")
    return np.asarray(kernel)


def _convolved(x: Tensor, kernel: np.ndarray, window: Any) -> Tensor:
    strides, dilations = _each(x, window.strides), _each(x, window.dilation_rate)
    pads = _pads(x, window.padding, kernel.shape[:-2], strides, dilations)
    return spatial.conv(x, kernel, strides, pads, dilations, groups=x.shape[-1] // kernel.shape[-2])


def _depthwise(x: Tensor, kernel: np.ndarray, window: Any) -> Tensor:
    return _convolved(x, kernel.reshape((*kernel.shape[:-2], 1, -1)), window)


def _separable(x: Tensor, depthwise: np.ndarray, pointwise: np.ndarray, window: Any) -> Tensor:
    return _depthwise(x, depthwise, window) @ pointwise.reshape(pointwise.shape[-2:])


def _transposed(x: Tensor, kernel: np.ndarray, window: Any) -> Tensor:
    strides, dilations = _each(x, window.strides), _each(x, window.dilation_rate)
    axes = zip(spatial.spans(kernel.shape[:-2], dilations), strides, _each(x, window.output_padding), strict=True)
    crops = [_crop(window.padding, *axis) for axis in axes]
    return spatial.conv_transpose(x, kernel.swapaxes(-1, -2), strides, crops, dilations)


def _crop(padding: str, span: int, stride: int, output_padding: int | None) -> tuple[int, int]:
    """What a transposed convolution drops from the two ends of its full output."""
    if padding.lower() == "valid":
        return 0, min(span - stride, 0) if output_padding is None else -output_padding
    total = span - stride if output_padding is None else span - span % 2 - output_padding
    before = max(total // 2, 0)
    return before, total - before


def _register_convolution(operation: str, names: list[str], function: Rule, kernels: list[str]) -> None:
    """An operation is passed its kernels. A layer holds them, and a bias, in the attributes `kernels`."""

    @operations(operation)
    def convolve(x: Tensor, *weights: Value, source: Any, bias: np.ndarray | None = None) -> Tensor:
        return channels_last(x, source.data_format, lambda x: biased(function(x, *map(_fixed, weights), source), bias))

    @layers(*names)
    def layer(x: Tensor, *, source: Any, bias: np.ndarray | None) -> Tensor:
        return convolve(x, *(constant(getattr(source, kernel)) for kernel in kernels), source=source, bias=bias)


_register_convolution("conv", _ranks("Conv{}D"), _convolved, ["kernel"])
_register_convolution("conv_transpose", _ranks("Conv{}DTranspose"), _transposed, ["kernel"])
_register_convolution("depthwise_conv", _ranks("DepthwiseConv{}D", 2), _depthwise, ["kernel"])
_register_convolution(
    "separable_conv", _ranks("SeparableConv{}D", 2), _separable, ["depthwise_kernel", "pointwise_kernel"]
)


@operations("image.extract_patches")
def _patches(x: Tensor, *, size: Any, strides: Any, padding: str, dilation_rate: Any, data_format: str) -> Tensor:
    def extract(x: Tensor) -> Tensor:
        shape = (*_each(x, size), x.shape[-1])
        window = SimpleNamespace(strides=strides or size, padding=padding, dilation_rate=dilation_rate)
        return _convolved(x, np.eye(math.prod(shape)).reshape((*shape, -1)), window)

    return channels_last(x, data_format, extract)


def _pooling(function: Callable[[Tensor, Sizes, Sizes, Pads, Sizes], Tensor]) -> Rule:
    def rule(x: Tensor, *, pool_size: Any, strides: Any, padding: str, data_format: str) -> Tensor:
        window, steps, ones = _each(x, pool_size), _each(x, strides or pool_size), _each(x, 1)
        return channels_last(
            x, data_format, lambda x: function(x, window, steps, _pads(x, padding, window, steps, ones), ones)
        )

    return rule


def _global_pooling(function: Callable[[Tensor, Sizes, bool], Tensor]) -> Rule:
    def rule(x: Tensor, *, data_format: str, keepdims: bool) -> Tensor:
        first = 1 if data_format == "channels_last" else 2
        return function(x, range(first, first + x.ndim - 2), keepdims)

    return rule


def _adaptive_pooling(function: Callable[[Tensor, np.ndarray], Tensor]) -> Rule:
    """Axis by axis, output i of n takes the entries from `floor(i * size / n)` up to `ceil((i + 1) * size / n)`."""

    def rule(x: Tensor, *, output_size: Any, data_format: str) -> Tensor:
        def pool(x: Tensor) -> Tensor:
            for axis, count in enumerate(_each(x, output_size), 1):
                size = x.shape[axis]
                entry, i = np.arange(size), np.arange(count)[:, None]
                inside = (entry >= i * size // count) & (entry * count < (i + 1) * size)
                x = moved(function(moved(x, axis, -1), inside), -1, axis)
            return x

        return channels_last(x, data_format, pool)

    return rule


def _window_means(rows: Tensor, inside: np.ndarray) -> Tensor:
    return rows @ (inside.T / inside.sum(1))


def _window_maxima(rows: Tensor, inside: np.ndarray) -> Tensor:
    lengths = np.broadcast_to(inside.sum(1), (*rows.shape[:-1], len(inside)))
    return piecewise.largest_of_runs(rows[..., inside.nonzero()[1]].reshape(-1), lengths.ravel()).reshape(lengths.shape)


layers(*_ranks("MaxPooling{}D"))(operations("max_pool")(_pooling(spatial.max_pool)))
layers(*_ranks("AveragePooling{}D"))(operations("average_pool")(_pooling(spatial.average_pool)))
layers(*_ranks("GlobalMaxPooling{}D"))(_global_pooling(piecewise.reduce_max))
layers(*_ranks("GlobalAveragePooling{}D"))(_global_pooling(piecewise.reduce_mean))
layers(*_ranks("AdaptiveMaxPooling{}D"))(operations("adaptive_max_pool")(_adaptive_pooling(_window_maxima)))
layers(*_ranks("AdaptiveAveragePooling{}D"))(operations("adaptive_average_pool")(_adaptive_pooling(_window_means)))
