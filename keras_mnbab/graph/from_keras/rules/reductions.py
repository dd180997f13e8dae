"""Sums, extremes, running totals and order statistics along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import piecewise
from keras_mnbab.graph.from_keras.registry import Rule, Value, operations
from keras_mnbab.graph.from_keras.rules.axes import along, moved, sample_axes
from keras_mnbab.graph.from_keras.rules.elementwise import logaddexp
from keras_mnbab.graph.piecewise import Axes
from keras_mnbab.graph.tensor import Tensor


def _reduction(function: Callable[[Tensor, Axes, bool], Tensor], pairwise: Any = None) -> Rule:
    def rule(x: Tensor, *, axis: Axes, keepdims: bool, initial: float | None = None) -> Tensor:
        result = function(x, sample_axes(x, axis), keepdims)
        return result if initial is None else pairwise(result, initial)

    return rule


def _variance(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return piecewise.reduce_mean((x - piecewise.reduce_mean(x, axes, True)).apply("square"), axes, keepdims)


def _range(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return piecewise.reduce_max(x, axes, keepdims) - piecewise.reduce_min(x, axes, keepdims)


operations("sum", "nansum")(_reduction(piecewise.reduce_sum))
operations("mean", "nanmean")(_reduction(piecewise.reduce_mean))
operations("max", "amax", "nanmax")(_reduction(piecewise.reduce_max, piecewise.maximum))
operations("min", "amin", "nanmin")(_reduction(piecewise.reduce_min, piecewise.minimum))
operations("var", "nanvar")(_reduction(_variance))
operations("ptp")(_reduction(_range))


@operations("moments")
def _moments(x: Tensor, *, axes: Axes, keepdims: bool) -> tuple[Tensor, Tensor]:
    return piecewise.reduce_mean(x, sample_axes(x, axes), keepdims), _variance(x, axes, keepdims)


@operations("average")
def _average(x: Tensor, weights: Value | None = None, *, axis: Axes) -> Tensor:
    axes = sample_axes(x, axis)
    if weights is None:
        return piecewise.reduce_mean(x, axes)
    if isinstance(weights, Tensor):
        raise UnsupportedModelError("Its weights depend on the input. Use constant weights.")
    if np.ndim(weights) != x.ndim:
        weights = np.expand_dims(weights, [other for other in range(x.ndim) if other not in axes])
    return piecewise.reduce_sum(x * weights, axes) / np.sum(weights, tuple(axes))


@operations("norm")
def _norm(x: Tensor, *, ord: Any, axis: Axes, keepdims: bool) -> Tensor:
    reductions = {1: piecewise.reduce_sum, np.inf: piecewise.reduce_max, -np.inf: piecewise.reduce_min}
    if ord not in reductions or len(sample_axes(x, axis)) > 1:
        raise UnsupportedModelError("Only the norms of vectors with `ord` 1, inf or -inf are piecewise linear.")
    return reductions[ord](piecewise.absolute(x), axis, keepdims)


@operations("cumsum", "nancumsum")
def _cumsum(x: Tensor, *, axis: int | None) -> Tensor:
    return along(x, axis, lambda rows: rows @ np.tri(rows.shape[-1]).T)


@operations("diff")
def _diff(a: Tensor, *, n: int, axis: int) -> Tensor:
    rows = moved(a, sample_axes(a, axis), -1)
    for _ in range(n):
        rows = rows[..., 1:] - rows[..., :-1]
    return moved(rows, -1, axis)


@operations("logsumexp")
def logsumexp(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    def halve(rows: Tensor) -> Tensor:
        while half := rows.shape[-1] // 2:
            pairs = logaddexp(rows[..., :half], rows[..., half : 2 * half])
            rows = x.tape.concatenate([pairs, rows[..., 2 * half :]], -1)
        return rows[..., 0]

    return _reduce_rows(x, axis, keepdims, halve)


@operations("sort")
def sort(x: Tensor, *, axis: int | None) -> Tensor:
    return along(x, axis, _sorted_rows)


@operations("quantile", "nanquantile")
def _quantile(x: Tensor, q: Any, *, axis: Axes, keepdims: bool, method: Any) -> Tensor:
    def pick(rows: Tensor, level: float) -> Tensor:
        """A quantile is linear in the sorted entries, so its values on steps give their weights."""
        width = rows.shape[-1]
        return rows @ -np.diff(np.quantile(1 - np.tri(width + 1, width, -1), level, axis=1, method=method))

    ordered = along(x, axis, _sorted_rows)
    parts = [_reduce_rows(ordered, axis, keepdims, pick, level)[None] for level in np.ravel(q)]
    return x.tape.concatenate(parts, 0) if np.ndim(q) else parts[0][0]


@operations("percentile", "nanpercentile")
def _percentile(x: Tensor, q: Any, *, axis: Axes, keepdims: bool, method: str) -> Tensor:
    return _quantile(x, np.divide(q, 100), axis=axis, keepdims=keepdims, method=method)


@operations("median", "nanmedian")
def _median(x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
    return _quantile(x, 0.5, axis=axis, keepdims=keepdims, method="linear")


def _reduce_rows(x: Tensor, axis: Axes, keepdims: bool, function: Callable[..., Tensor], *args: Any) -> Tensor:
    """A reduction along `axis`, from a function that reduces the last axis."""
    axes = sample_axes(x, axis)
    rows = moved(x, axes, range(-len(axes), 0))
    result = function(rows.reshape((*rows.shape[: -len(axes)], -1)), *args)
    return result.rearranged(lambda index: np.expand_dims(index, axes)) if keepdims else result


def _sorted_rows(rows: Tensor) -> Tensor:
    """Odd-even transposition sort along the last axis: each pair of neighbours trades the first one's excess."""
    width = rows.shape[-1]
    identity = np.eye(width)
    for step in range(width):
        left = np.arange(step % 2, width - 1, 2)
        if left.size:
            excess = (rows[..., left] - rows[..., left + 1]).apply("relu")
            rows = rows + excess @ (identity[left + 1] - identity[left])
    return rows
