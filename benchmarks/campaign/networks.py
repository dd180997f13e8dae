"""Small networks as raw weights. One walk computes them in any arithmetic; the one here is NumPy's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class Layer(NamedTuple):
    kernel: np.ndarray  # [inputs, outputs], or [height, width, inputs, outputs] for an unpadded convolution
    bias: np.ndarray
    slope: float = 0.0  # of the activation, below zero: 0 is a ReLU, and 1 is none
    shortcut: np.ndarray | None = None  # a dense kernel that adds the network's input, before the activation
    residual: bool = False  # adds the previous layer's input, before the activation
    pool: bool = False  # ends with 2 x 2 max pooling


class Arithmetic:
    """The operations of a network, on values `[batch, *shape]`. Subclasses compute with other kinds of value."""

    def forward(self, layers: Sequence[Layer], x: Any) -> Any:
        values = [x]
        for layer in layers:
            z = (self.dense if layer.kernel.ndim == 2 else self.convolve)(values[-1], layer.kernel, layer.bias)
            if layer.shortcut is not None:
                z = self.add(z, self.dense(x, layer.shortcut, 0 * layer.bias))
            if layer.residual:
                z = self.add(z, values[-2])
            y = z if layer.slope == 1 else self.rectify(z, layer.slope)
            values.append(self.pool(y) if layer.pool else y)
        return values[-1]

    def dense(self, x: Any, kernel: np.ndarray, bias: np.ndarray) -> Any:
        return self.shift(x.reshape((-1, len(kernel))) @ kernel, bias)

    def convolve(self, x: Any, kernel: np.ndarray, bias: np.ndarray) -> Any:
        patches = sliding_window_view(x, kernel.shape[:2], (1, 2))
        return self.shift(np.einsum("bhwcij,ijcf->bhwf", patches, kernel), bias)

    def pool(self, x: Any) -> Any:
        rows = self.maximum(x[:, :-1:2], x[:, 1::2])
        return self.maximum(rows[:, :, :-1:2], rows[:, :, 1::2])

    def rectify(self, z: Any, slope: float) -> Any:
        return self.maximum(slope * z, z)

    def maximum(self, a: Any, b: Any) -> Any:
        return np.maximum(a, b)

    def add(self, a: Any, b: Any) -> Any:
        return a + b

    def shift(self, x: Any, bias: np.ndarray) -> Any:
        return x + bias


def rescaled(layers: Sequence[Layer], inputs: float, hidden: float, outputs: float, dtype: str) -> list[Layer]:
    """The network in `dtype`, with its inputs, its hidden values and its outputs each so many times as large."""
    scales = [inputs, *[hidden] * (len(layers) - 1), outputs]
    return [
        layer._replace(
            kernel=layer.kernel.astype(dtype) * (own / before),
            bias=layer.bias.astype(dtype) * own,
            shortcut=None if layer.shortcut is None else layer.shortcut.astype(dtype) * (own / inputs),
        )
        for layer, before, own in zip(layers, scales[:-1], scales[1:], strict=True)
    ]
