"""Projected gradient descent on a case's margin. Every column is a start of its own, with its own box and case."""

from collections.abc import Iterator

import numpy as np

from keras_mnbab.backend import NUMPY
from keras_mnbab.bounds.matrices import single
from keras_mnbab.bounds.network import Network
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.graph.smooth import SMOOTH


class Attack:
    def __init__(self, network: Network):
        self.network = network
        self._layers = [single((layer.weights, layer.bias)) for layer in network.layers]

    def margins(self, x: np.ndarray, rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The largest of each column's `rows` `[outputs, K, B]` plus `offsets`, and its gradient in `x`."""
        layers, values, slopes = self.network.layers, [x.astype(np.float32)], []
        for layer, (weights, bias) in zip(layers, self._layers, strict=True):
            z = weights.times(NUMPY, layer.read(values)) + bias
            values.append(layer.activate(z))
            slope = (
                SMOOTH[layer.function].slope(z) if layer.function in SMOOTH else (z > 0) | (layer.function != "relu")
            )
            slopes.append(slope.astype(z.dtype))
        sides = np.einsum("okb,ob->kb", rows, values[-1]) + offsets
        pending = {len(layers): rows[:, sides.argmax(0), np.arange(x.shape[1])].astype(np.float32)}
        for k in reversed(range(len(layers))):
            if k + 1 in pending:
                gradient = self._layers[k][0].transposed_times(NUMPY, pending.pop(k + 1) * slopes[k])
                self.network.hand_back(layers[k], gradient, pending)
        return sides.max(0), pending[0]

    def scatter(self, x: np.ndarray, box: Interval, rng: np.random.Generator) -> np.ndarray:
        """Starts whose outputs differ: random points all give much the same, so each follows a random output row."""
        rows = rng.normal(size=(self.network.widths[-1], 1, x.shape[1]))
        for _ in range(4):
            x = _moved(x, self.margins(x, rows, np.zeros(1))[1], 0.5, box)
        return x

    def descend(
        self, x: np.ndarray, box: Interval, rows: np.ndarray, offsets: np.ndarray, strides: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Signed steps of `strides` times the box's width. Yields each column's best point and margin so far."""
        best, least, momentum = x.copy(), np.full(x.shape[1], np.inf), 0.0
        for stride in (*strides, 0):
            margin, gradient = self.margins(x, rows, offsets)
            better = margin < least
            best[:, better], least = x[:, better], np.fmin(least, margin)
            yield best, least
            momentum = 0.5 * momentum + gradient
            x = _moved(x, momentum, stride, box)


def _moved(x: np.ndarray, gradient: np.ndarray, stride: float, box: Interval) -> np.ndarray:
    return np.clip(x + stride * (box[1] - box[0]) * ((gradient < 0) * 1.0 - (gradient > 0)), *box)
