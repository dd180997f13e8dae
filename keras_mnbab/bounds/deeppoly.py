"""The cheap rung: DeepPoly through the layers, for many boxes at once. Arrays are `[size, boxes]`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_mnbab.backend import NUMPY, Budget, side_by_side
from keras_mnbab.bounds.network import Layer, Network
from keras_mnbab.bounds.relaxations import Interval, bent, extent, image, relax
from keras_mnbab.bounds.rounding import share

CHUNK = 2**16
"""Coefficients on one layer that are worked on together: few enough to stay in cache."""


class _Step(NamedTuple):
    """For any `a`: `a y >= a (slope z + offset) - |a| (spread z + slack)`. The slack holds the rounding margin."""

    slope: np.ndarray
    offset: np.ndarray
    spread: np.ndarray
    slack: np.ndarray


class Planes(NamedTuple):
    """Linear lower bounds that hold on each box, given by their slopes and their least values there."""

    coefficients: np.ndarray  # [inputs, rows, boxes]
    least: np.ndarray  # [rows, boxes]


class DeepPoly:
    """Bounds every layer on construction; `layers` then has an interval for each activation's input.

    `known` are earlier bounds that hold on these boxes. Without `substitute`, hidden layers get only interval
    arithmetic, which takes one pass however wide the network is.
    """

    def __init__(
        self,
        network: Network,
        box: Interval,
        budget: Budget,
        known: Sequence[Interval] | None = None,
        substitute: bool = True,
    ):
        self.network, self.box, self.budget = network, box, budget
        self.layers: list[Interval] = []
        self._steps: list[_Step] = []
        self._share = share(sum(network.widths) + max(layer.terms for layer in network.layers))
        middles, radii = [(box[0] + box[1]) / 2], [(box[1] - box[0]) / 2]
        magnitudes = [np.maximum(-box[0], box[1])]
        self._errors: list[np.ndarray] = []
        for k, layer in enumerate(network.layers):
            budget.check()
            self._errors.append(self._share * layer.magnitude(magnitudes))
            middle = layer.weights.times(NUMPY, layer.read(middles)) + layer.bias
            radius = layer.sizes.times(NUMPY, layer.read(radii)) + self._errors[k]
            lo, hi = middle - radius, middle + radius
            if known:
                lo, hi = np.fmax(lo, known[k][0]), np.fmin(hi, known[k][1])
            if substitute and any(layer.sources):
                self._refine(k, lo, hi)
            self.layers.append((lo, hi))
            rounding = self._share * extent(layer.function, lo, hi)
            self._steps.append(_step(layer, lo, hi, rounding, self._errors[k]))
            low, high = image(layer.function, lo, hi)
            middles.append((low + high) / 2)
            radii.append((high - low) / 2 + rounding)
            magnitudes.append(np.maximum(-low, high))

    def planes(self, rows: np.ndarray) -> Planes:
        """Lower bounds on `rows . outputs`, for rows `[outputs, rows, boxes]`."""
        k = len(self.network.layers) - 1
        room, (_, height, count) = self._columns(k), rows.shape
        if height > room:
            parts = [self.planes(rows[:, start : start + room]) for start in range(0, height, room)]
            return Planes(*(np.concatenate(field, axis=-2) for field in zip(*parts, strict=True)))
        chunks = [slice(start, start + room // height) for start in range(0, count, room // height)]
        return side_by_side([self._substitute(k, rows[..., chunk], chunk) for chunk in chunks])

    def blame(self, rows: np.ndarray) -> np.ndarray:
        """How much of the looseness in each box's row `[outputs, boxes]` comes from each input's width.

        With every activation replaced by its middle line, each neuron's slack is weighed by its effect on the row,
        and shared among the inputs by how far they move that neuron.
        """
        network, width = self.network, self.box[1] - self.box[0]
        pending, losses = {len(network.layers): rows}, {}
        for k, layer in reversed(list(enumerate(network.layers))):
            if k + 1 in pending:
                rows = pending.pop(k + 1)
                losses[k] = np.abs(rows) * self._steps[k].slack
                network.hand_back(layer, layer.weights.transposed_times(NUMPY, rows * self._steps[k].slope), pending)
        free = np.flatnonzero(width.any(1))
        blame, moves = np.zeros_like(width), [(np.eye(len(width))[:, free, None] * width[free]).reshape(len(width), -1)]
        for k, layer in enumerate(network.layers):
            move = layer.weights.times(NUMPY, layer.read(moves)).reshape(len(layer.bias), len(free), -1)
            size = np.abs(move)
            blame[free] += _dot(size, losses.get(k, 0) / (size.sum(1) + 1e-300))
            moves.append((move * self._steps[k].slope[:, None]).reshape(len(move), -1))
        return blame

    def _columns(self, k: int) -> int:
        widest = max(self.network.widths[: k + 2])
        return max(CHUNK // widest, min(32, 2**22 // widest), 2)

    def _refine(self, k: int, lo: np.ndarray, hi: np.ndarray) -> None:
        """Narrow the unstable neurons' bounds in place. Boxes with about as many of them go together."""
        unstable = bent(self.network.layers[k].function, lo, hi)
        counts, ranked = unstable.sum(0), np.argsort(~unstable, axis=0, kind="stable")
        waiting, room = np.argsort(-counts)[: np.count_nonzero(counts)], self._columns(k) // 2
        while len(waiting):
            most = counts[waiting[0]]
            boxes, waiting = np.split(waiting, [max(1, room // most)])
            for start in range(0, most, room):
                neurons = ranked[start : min(start + room, most), boxes]
                picks = (np.arange(len(lo))[:, None, None] == neurons).astype(float)
                low, high = np.split(self._substitute(k, np.concatenate([picks, -picks], 1), boxes).least, 2)
                lo[neurons, boxes] = np.fmax(lo[neurons, boxes], low)
                hi[neurons, boxes] = np.fmin(hi[neurons, boxes], -high)

    def _substitute(self, last: int, rows: np.ndarray, boxes: np.ndarray | slice) -> Planes:
        """Lower bounds on `rows . z` of layer `last`, for some of the boxes."""
        self.budget.check()
        network, shape = self.network, rows.shape[1:]
        constant = -_dot(np.abs(rows), self._errors[last][:, boxes])
        pending: dict[int, np.ndarray] = {}
        for k in range(last, -1, -1):
            if k < last:
                if k + 1 not in pending:
                    continue
                rows = pending.pop(k + 1).reshape(-1, *shape)
                step, size = _Step(*(field[:, boxes] for field in self._steps[k])), np.abs(rows)
                constant += _dot(rows, step.offset) - _dot(size, step.slack)
                size *= step.spread[:, None]
                rows = rows * step.slope[:, None]
                rows -= size
            layer, flat = network.layers[k], rows.reshape(len(rows), -1)
            constant += (layer.bias.T @ flat).reshape(shape)
            network.hand_back(layer, layer.weights.transposed_times(NUMPY, flat), pending)
        rows = pending[0].reshape(-1, *shape)
        lower, upper = (side[:, boxes] for side in self.box)
        least = constant + _dot(rows, (lower + upper) / 2) - _dot(np.abs(rows), (upper - lower) / 2)
        return Planes(rows, np.where(np.isfinite(least), least, -np.inf))


def _dot(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.einsum("nrb,nb->rb", rows, values)


def _step(layer: Layer, lo: np.ndarray, hi: np.ndarray, rounding: np.ndarray, error: np.ndarray) -> _Step:
    if layer.function == "linear":
        return _Step(np.ones_like(lo), np.zeros_like(lo), np.zeros_like(lo), rounding + error)
    lines = relax(layer.function, lo, hi)
    mix = hi > -1.0001 * lo if layer.function == "relu" else 0.5  # a symmetric range must not hang on rounding
    (a, b), (c, d) = ((x + mix * (y - x) for x, y in zip(*side, strict=True)) for side in lines)
    return _Step((a + c) / 2, (b + d) / 2, (c - a) / 2, (d - b) / 2 + rounding + np.maximum(abs(a), abs(c)) * error)
