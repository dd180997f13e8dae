"""Convolution, pooling and padding of tensors shaped `[batch, *spatial, channels]`.

`pads` and `crops` hold a `(before, after)` pair for each spatial axis.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_mnbab.graph.piecewise import largest_of_runs
from keras_mnbab.graph.tensor import ZERO, Tensor

Sizes = Sequence[int]
Pads = Sequence[tuple[int, int]]


def spans(window: Sizes, dilations: Sizes) -> list[int]:
    """How far a dilated window reaches along each axis."""
    return [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]


def same_pads(sizes: Sizes, window: Sizes, strides: Sizes, dilations: Sizes) -> list[tuple[int, int]]:
    """The pads that give `ceil(size / stride)` outputs. An odd one out goes after."""
    totals = [
        max((size - 1) // stride * stride + span - size, 0)
        for size, span, stride in zip(sizes, spans(window, dilations), strides, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def pad(x: Tensor, widths: Pads, mode: str = "constant", value: float = 0.0) -> Tensor:
    """Like `np.pad`, with a pair of `widths` for every axis of `x`. A negative width crops."""
    x.tape.require_room(math.prod(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)))
    if mode != "constant":
        return x.rearranged(lambda index: padded(index, widths, mode))
    result = x.rearranged(lambda index: padded(index, widths, mode, ZERO))
    return result + padded(np.zeros(x.shape), widths, mode, value) if value else result


def padded(array: np.ndarray, widths: Pads, mode: str = "constant", value: float = 0) -> np.ndarray:
    """`pad` for an array."""
    options: dict = {"mode": mode, "constant_values": value} if mode == "constant" else {"mode": mode}
    grown = np.pad(array, np.maximum(widths, 0), **options)
    return grown[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths)]


def conv(x: Tensor, kernel: np.ndarray, strides: Sizes, pads: Pads, dilations: Sizes, groups: int = 1) -> Tensor:
    """The cross-correlation with `kernel[*window, in / groups, out]`."""
    *window, depth, filters = kernel.shape
    patches = _patches(x, window, strides, pads, dilations)
    positions = patches.shape[: x.ndim - 1]
    x.tape.require_room(math.prod(positions) * kernel.size)
    grouped = patches.reshape((*positions, groups, depth * math.prod(window)))
    weights = np.moveaxis(kernel, -2, 0).reshape(-1, groups, filters // groups).swapaxes(0, 1)
    return grouped.contract(weights).reshape((*positions, filters))


def conv_transpose(
    x: Tensor, kernel: np.ndarray, strides: Sizes, crops: Pads, dilations: Sizes, groups: int = 1
) -> Tensor:
    """Each input position adds a copy of `kernel[*window, in / groups, out]` to the output.

    The full output has `(size - 1) * stride + span` positions. `crops` shorten it, or extend it where negative.
    """
    shape = (x.shape[0], *spans(x.shape[1:-1], strides), x.shape[-1])
    x.tape.require_room(math.prod(shape))
    spread = np.full(shape, ZERO)
    spread[:, *(slice(None, None, stride) for stride in strides)] = x.index
    reach = spans(kernel.shape[:-2], dilations)
    pads = [(span - 1 - before, span - 1 - after) for span, (before, after) in zip(reach, crops, strict=True)]
    flipped = np.flip(kernel, tuple(range(len(reach))))
    return conv(Tensor(x.tape, x.value, spread), flipped, [1] * len(reach), pads, dilations, groups)


def average_pool(x: Tensor, window: Sizes, strides: Sizes, pads: Pads, dilations: Sizes) -> Tensor:
    """The mean of each window. Padding does not count."""
    entries, inside = _pool_entries(x, window, strides, pads, dilations)
    weights = inside / inside.sum(-1, keepdims=True).clip(1)
    return entries.contract(weights[..., None])[..., 0]


def max_pool(x: Tensor, window: Sizes, strides: Sizes, pads: Pads, dilations: Sizes) -> Tensor:
    """The largest entry of each window. Padding never wins."""
    entries, inside = _pool_entries(x, window, strides, pads, dilations)
    if not inside.any(-1).all():
        raise ValueError("A window of the max pooling holds nothing but padding.")
    return largest_of_runs(entries[inside], inside.sum(-1).ravel()).reshape(entries.shape[:-1])


def _patches(x: Tensor, window: Sizes, strides: Sizes, pads: Pads, dilations: Sizes) -> Tensor:
    """Every window, as a view `[batch, *positions, channels, *window]`."""
    index = pad(x, [(0, 0), *pads, (0, 0)]).index
    views = sliding_window_view(index, tuple(spans(window, dilations)), tuple(range(1, x.ndim - 1)))
    steps = tuple(slice(None, None, step) for step in (1, *strides, 1, *dilations))
    return Tensor(x.tape, x.value, views[steps])


def _pool_entries(x: Tensor, window: Sizes, strides: Sizes, pads: Pads, dilations: Sizes) -> tuple[Tensor, np.ndarray]:
    """Every window as `[batch, *positions, channels, entries]`, and which of those entries are not padding."""
    patches = _patches(x, window, strides, pads, dilations)
    x.tape.require_room(patches.index.size)
    shape = (*patches.shape[: x.ndim], math.prod(window))
    inside = _patches(x.rearranged(np.zeros_like), window, strides, pads, dilations).index != ZERO
    return patches.reshape(shape), inside.reshape(shape)
