"""Rules for convolution and pooling. ONNX puts the channels first, and `spatial` puts them last."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import piecewise, spatial
from keras_mnbab.graph.from_onnx.rules import Call, Value, rule
from keras_mnbab.graph.tensor import Tensor


class _Sweep(NamedTuple):
    """How a window moves, in the order of `spatial`'s arguments."""

    strides: spatial.Sizes
    pads: spatial.Pads
    dilations: spatial.Sizes


def _sweep(call: Call, window: Sequence[int]) -> _Sweep:
    ones = [1] * len(window)
    strides, dilations = call.get("strides", ones), call.get("dilations", ones)
    if min(*window, *strides, *dilations) < 1:
        raise ValueError("its window, strides and dilations must be positive")
    mode = call.get("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        pads = spatial.same_pads(call.x.shape[2:], window, strides, dilations)
        return _Sweep(strides, pads if mode == "SAME_UPPER" else [(after, before) for before, after in pads], dilations)
    flat = call.get("pads") if call.get("pads") and mode != "VALID" else [0] * 2 * len(window)
    return _Sweep(strides, list(zip(flat[: len(window)], flat[len(window) :], strict=True)), dilations)


def _channels_last(x: Tensor) -> Tensor:
    return x.rearranged(lambda index: np.moveaxis(index, 1, -1))


def _channels_first(x: Tensor, bias: np.ndarray | None = None) -> Tensor:
    return (x if bias is None else x + bias).rearranged(lambda index: np.moveaxis(index, -1, 1))


@rule("Conv")
def _conv(call: Call) -> Value:
    """The shapes give the number of groups, where tf2onnx can leave the attribute wrong."""
    x, weights = _channels_last(call.x), call.inputs[1]
    kernel = np.moveaxis(weights, (0, 1), (-1, -2))
    result = spatial.conv(x, kernel, *_sweep(call, weights.shape[2:]), x.shape[-1] // weights.shape[1])
    return _channels_first(result, call.get("B", at=2))


@rule("ConvTranspose")
def _conv_transpose(call: Call) -> Value:
    x, weights, groups = _channels_last(call.x), call.inputs[1], call.get("group", 1)
    channels, _, *window = weights.shape
    grouped = weights.reshape(groups, channels // groups, -1, *window)
    kernel = np.moveaxis(grouped, (1, 0, 2), (-3, -2, -1)).reshape(*window, channels // groups, -1)
    sweep = _sweep(call, window)
    result = spatial.conv_transpose(x, kernel, sweep.strides, _crops(call, window, sweep), sweep.dilations, groups)
    return _channels_first(result, call.get("B", at=2))


def _crops(call: Call, window: Sequence[int], sweep: _Sweep) -> spatial.Pads:
    """What a transposed convolution takes off its full output: `pads`, or whatever leaves the wanted shape."""
    sizes, mode = call.x.shape[2:], call.get("auto_pad", "NOTSET")
    extra = np.array(call.get("output_padding", [0] * len(window)))
    full = np.add(spatial.spans(sizes, sweep.strides), spatial.spans(window, sweep.dilations)) - 1
    if wanted := call.get("output_shape"):
        shape = np.array(wanted[-len(window) :])
    elif mode.startswith("SAME"):
        shape = np.minimum(np.multiply(sizes, sweep.strides), full + extra)
    else:
        return [(before, after - more) for (before, after), more in zip(sweep.pads, extra, strict=True)]
    total = np.maximum(full + extra - shape, 0)
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return list(zip(before, full - shape - before, strict=True))


def _pool_sweep(call: Call) -> _Sweep:
    """Its pads include those of `ceil_mode`: room for a last window that starts before the input ends."""
    window = call.get("kernel_shape")
    sweep, pads = _sweep(call, window), []
    reach = spatial.spans(window, sweep.dilations)
    for size, span, stride, (before, after) in zip(call.x.shape[2:], reach, sweep.strides, sweep.pads, strict=True):
        slack = before + size + after - span
        more = -slack % stride
        pads.append((before, after + more if call.get("ceil_mode") and slack + more < before + size else after))
    return sweep._replace(pads=pads)


@rule("MaxPool")
def _max_pool(call: Call) -> Value:
    return _channels_first(spatial.max_pool(_channels_last(call.x), call.get("kernel_shape"), *_pool_sweep(call)))


@rule("AveragePool")
def _average_pool(call: Call) -> Value:
    """The overhang of `ceil_mode` is never counted, even where the padding is."""
    x, window, sweep = _channels_last(call.x), call.get("kernel_shape"), _pool_sweep(call)
    if call.get("count_include_pad"):
        counted = _sweep(call, window).pads
        x = spatial.pad(x, [(0, 0), *counted, (0, 0)])
        sweep = sweep._replace(pads=np.subtract(sweep.pads, counted).tolist())
    return _channels_first(spatial.average_pool(x, window, *sweep))


@rule("LpPool")
def _lp_pool(call: Call) -> Value:
    x = _channels_last(_magnitudes(call))
    ones = np.ones((*call.get("kernel_shape"), 1, x.shape[-1]))
    return _channels_first(spatial.conv(x, ones, *_pool_sweep(call), groups=x.shape[-1]))


@rule("GlobalLpPool")
def _global_lp_pool(call: Call) -> Value:
    return piecewise.reduce_sum(_magnitudes(call), range(2, call.x.ndim), keepdims=True)


def _magnitudes(call: Call) -> Tensor:
    if call.get("p", 2) != 1:
        raise UnsupportedModelError("Only p = 1 is piecewise linear. Use average or max pooling.")
    return piecewise.absolute(call.x)


@rule("GlobalAveragePool")
def _global_average_pool(call: Call) -> Value:
    return piecewise.reduce_mean(call.x, range(2, call.x.ndim), keepdims=True)


@rule("GlobalMaxPool")
def _global_max_pool(call: Call) -> Value:
    return piecewise.reduce_max(call.x, range(2, call.x.ndim), keepdims=True)
