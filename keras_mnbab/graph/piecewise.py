"""Piecewise-linear functions and reductions of tensors, written with ReLUs."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from keras_mnbab.graph.nodes import Activation
from keras_mnbab.graph.tensor import ZERO, Tensor

Operand = Tensor | ArrayLike
Axes = int | Sequence[int] | None


def maximum(a: Operand, b: Operand) -> Tensor:
    """`a + relu(b - a)`. One operand may be a constant, in which `-inf` costs no neuron."""
    x, other = _tensor_first(a, b)
    if isinstance(other, Tensor):
        return x + (other - x).apply("relu")
    if np.all(np.asarray(other) == 0):
        return _excess(x, other)
    return x + _excess(x, other, sign=-1)


def minimum(a: Operand, b: Operand) -> Tensor:
    """`a - relu(a - b)`. One operand may be a constant, in which `inf` costs no neuron."""
    x, other = _tensor_first(a, b)
    return x - ((x - other).apply("relu") if isinstance(other, Tensor) else _excess(x, other))


def clip(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    """Like `np.clip`. With constant limits, the two ReLUs lie side by side."""
    if low is None or high is None or isinstance(low, Tensor) or isinstance(high, Tensor):
        raised = x if low is None else maximum(x, low)
        return raised if high is None else minimum(raised, high)
    return maximum(x, np.minimum(low, high)) - _excess(x, high)


def absolute(x: Tensor) -> Tensor:
    return leaky_relu(x, -1)


def leaky_relu(x: Tensor, slope: ArrayLike) -> Tensor:
    """`x` where it is positive and `slope * x` elsewhere."""
    slopes, rectified = np.asarray(slope, np.float64), x.apply("relu")
    return x.tape.combine([(slopes, x), (1 - slopes, rectified)]) if slopes.any() else rectified


def hard_sigmoid(x: Tensor, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    """`clip(alpha * x + beta, 0, 1)`."""
    return clip(x.tape.combine([(alpha, x)], beta), 0, 1)


def soft_shrink(x: Tensor, width: float) -> Tensor:
    """`x` moved towards zero by up to `width`."""
    return (x - width).apply("relu") - (-width - x).apply("relu")


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive and `alpha * (exp(x) - 1)` elsewhere."""
    if alpha == 1:
        return x.apply("elu")
    return x.tape.combine([(alpha, x.apply("elu")), (1 - alpha, x.apply("relu"))])


def reduce_sum(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    rows, shape = _rows(x, axes, keepdims)
    return (rows @ np.ones(rows.shape[1])).reshape(shape)


def reduce_mean(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    rows, shape = _rows(x, axes, keepdims)
    return (rows @ np.full(rows.shape[1], 1 / rows.shape[1])).reshape(shape)


def reduce_max(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    rows, shape = _rows(x, axes, keepdims)
    return largest_of_runs(rows.reshape(-1), np.full(rows.shape[0], rows.shape[1])).reshape(shape)


def reduce_min(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    return -reduce_max(-x, axes, keepdims)


def log_sum_exp(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    """The smooth maximum, by `log(exp(a) + exp(b)) = a + softplus(b - a)`."""
    rows, shape = _rows(x, axes, keepdims)
    return _tournament(rows.reshape(-1), np.full(rows.shape[0], rows.shape[1]), "softplus").reshape(shape)


def largest_of_runs(x: Tensor, lengths: np.ndarray) -> Tensor:
    """The largest entry of each consecutive run of a vector.

    A ReLU directly before is applied to the winners instead, which saves a neuron for every loser.
    """
    node = x.tape.nodes[x.value - 1] if x.value else None
    if isinstance(node, Activation) and node.function == "relu":
        return largest_of_runs(Tensor(x.tape, node.source, x.index), lengths).apply("relu")
    return _tournament(x, lengths, "relu")


def _tournament(x: Tensor, lengths: np.ndarray, function: str) -> Tensor:
    """Merges neighbours within each run into `a + function(b - a)`, round by round, until one entry is left."""
    while lengths.max() > 1:
        place = np.arange(x.shape[0]) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        holders = np.flatnonzero(place % 2 == 0)
        challenged = (place + 1 < np.repeat(lengths, lengths))[holders]
        gains = (x[holders[challenged] + 1] - x[holders[challenged]]).apply(function)
        x, lengths = x[holders] + _scattered(gains, challenged), (lengths + 1) // 2
    return x


def _tensor_first(a: Operand, b: Operand) -> tuple[Tensor, Operand]:
    if isinstance(a, Tensor):
        return a, b
    assert isinstance(b, Tensor)
    return b, a


def _excess(x: Tensor, limit: ArrayLike, sign: int = 1) -> Tensor:
    """`relu(sign * (x - limit))`, with no neuron where the limit is out of reach."""
    index, limits = np.broadcast_arrays(x.index, np.asarray(limit, np.float64))
    x = Tensor(x.tape, x.value, index)
    if sign == 1 and not limits.any():
        return x.apply("relu")
    live = sign * limits != np.inf
    if not live.any():
        return x.rearranged(lambda index: np.full_like(index, ZERO))
    return _scattered(x.tape.combine([(sign, x[live])], -sign * limits[live]).apply("relu"), live)


def _scattered(x: Tensor, mask: np.ndarray) -> Tensor:
    """A vector's entries at the places where `mask` is set, and zero elsewhere."""
    index = np.full(mask.shape, ZERO)
    index[mask] = x.index
    return Tensor(x.tape, x.value, index)


def _rows(x: Tensor, axes: Axes, keepdims: bool) -> tuple[Tensor, tuple[int, ...]]:
    """A matrix with a row for each result of a reduction, and the result's shape."""
    reduced = list(range(x.ndim)) if axes is None else [int(axis) for axis in np.ravel(axes)]
    shape = np.shape(x.index.sum(tuple(reduced), keepdims=keepdims))
    moved = x.rearranged(lambda index: np.moveaxis(index, reduced, range(-len(reduced), 0)))
    return moved.reshape((math.prod(shape), -1)), shape
