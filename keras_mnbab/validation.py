"""Checks what users pass, and turns it into flat float64 arrays. Each error names the rule and the offending value."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_mnbab.graph.model import Layout, Port, by_port

Shape = tuple[int, ...]
OpenShape = tuple[int | None, ...]


def brief(value: Any) -> str:
    """`value` on one short line."""
    text = " ".join(repr(value).split())
    return text if len(text) <= 100 else f"{text[:97]}..."


def numbers(value: Any, name: str, *, finite: bool = True) -> np.ndarray:
    """`value` as a float64 array with no NaN."""
    try:
        array = np.asarray(value).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise ValueError(f"`{name}` must be a number or an array of numbers. Received: {brief(value)}.") from None
    bad = ~np.isfinite(array) if finite else np.isnan(array)
    if bad.any():
        raise ValueError(f"`{name}` must {'be finite' if finite else 'not be NaN'}. Received: {_first(array, bad)}.")
    return array


def _first(array: np.ndarray, where: np.ndarray) -> str:
    index = np.argwhere(where)[0].tolist()
    return f"{array[tuple(index)]:g} at index {index}" if index else f"{array:g}"


def seconds(timeout: Any, name: str = "timeout") -> float:
    if timeout is None or (value := numbers(timeout, name, finite=False)).ndim or value < 0:
        raise ValueError(f"`{name}` must be a number of seconds, 0 or more, or `inf`. Received: {brief(timeout)}.")
    return float(value)


def fraction(given: Any, name: str) -> float:
    value = numbers(given, name)
    if value.ndim or not 0 < value < 1:
        raise ValueError(f"`{name}` must be a number above 0 and below 1. Received: {brief(given)}.")
    return float(value)


def radii(epsilons: Any) -> np.ndarray:
    """In rising order, each once."""
    values = numbers(epsilons, "epsilons")
    if values.ndim != 1 or not values.size or values.min() < 0:
        raise ValueError(f"`epsilons` must be a list of radii, each 0 or more. Received: {brief(epsilons)}.")
    return np.unique(values)


def fit_shape(given: Shape, wanted: OpenShape) -> Shape | None:
    """`wanted` with its open sizes filled in, if `given` differs from it only by axes of size 1."""
    if len(given) == len(wanted) and all(size in (None, other) for size, other in zip(wanted, given, strict=True)):
        return given if all(given) else None
    kept, needed = [size for size in given if size != 1], [size for size in wanted if size != 1]
    if len(kept) != len(needed) or any(size not in (None, other) for size, other in zip(needed, kept, strict=True)):
        return None
    return tuple(1 if size == 1 else kept.pop(0) for size in wanted) if all(given) else None


def samples(x: Any, wanted: Mapping[str, OpenShape], *, batched: bool) -> list[np.ndarray]:
    """One array `[samples, *shape]` for each input, from a data set or, unless `batched`, one sample."""
    arrays = []
    for (port, shape), value in zip(wanted.items(), by_port(list(wanted), x), strict=True):
        name = "x" if len(wanted) == 1 else f"x[{port!r}]"
        given = numbers(value, name)
        array = given if batched else given[None]
        if not array.size:
            raise ValueError(f"`{name}` is empty. Received shape: {given.shape}.")
        if not array.ndim or (fitted := fit_shape(array.shape[1:], shape)) is None:
            expected = f"samples of shape {shape} along its first axis" if batched else f"one sample of shape {shape}"
            raise ValueError(f"`{name}` must hold {expected}. Received shape: {given.shape}.")
        arrays.append(array.reshape(len(array), *fitted))
    if len(set(counts := [len(array) for array in arrays])) > 1:
        raise ValueError(f"Every input needs the same number of samples. Received: {counts}.")
    return arrays


def box_shapes(lower: Any, upper: Any, wanted: Mapping[str, OpenShape]) -> list[Shape]:
    """The input shapes, with any open sizes taken from a box."""
    shapes = []
    ends = zip(_per_port(lower, list(wanted)), _per_port(upper, list(wanted)), strict=True)
    for shape, (low, high) in zip(wanted.values(), ends, strict=True):
        given = max(numbers(low, "lower").shape, numbers(high, "upper").shape, key=math.prod)
        fitted = fit_shape(given if None in shape else tuple(filter(None, shape)), shape)
        if fitted is None:
            raise ValueError(f"`lower` or `upper` must settle the open input shape {shape}. Received shape: {given}.")
        shapes.append(fitted)
    return shapes


def _per_port(value: Any, names: Sequence[str]) -> list[Any]:
    return by_port(names, value) if isinstance(value, Mapping | list | tuple) else [value] * len(names)


def per_feature(value: Any, name: str, inputs: Layout, *, finite: bool = True) -> np.ndarray:
    """One number for each feature, from one value for all inputs or one for each. Arrays broadcast."""
    values = _per_port(value, [port.name for port in inputs.ports])
    arrays = (numbers(value, name, finite=finite) for value in values)
    return np.concatenate([_spread(array, name, port) for array, port in zip(arrays, inputs.ports, strict=True)])


def _spread(array: np.ndarray, name: str, port: Port) -> np.ndarray:
    if fit_shape(array.shape, port.shape) is not None:
        return array.ravel()
    try:
        return np.broadcast_to(array, port.shape).ravel()
    except ValueError:
        raise ValueError(f"`{name}` must broadcast to the input shape {port.shape}. Received: {array.shape}.") from None


def box(lower: Any, upper: Any, inputs: Layout) -> tuple[np.ndarray, np.ndarray]:
    low, high = per_feature(lower, "lower", inputs), per_feature(upper, "upper", inputs)
    _require_order(low, high, "`lower` must not exceed `upper`")
    return low, high


def _require_order(low: np.ndarray, high: np.ndarray, rule: str) -> None:
    if np.any(low > high):
        index = np.argmax(low > high)
        raise ValueError(f"{rule}. Received: {low[index]} above {high[index]} at feature {index}.")


def radius(epsilon: Any, inputs: Layout) -> np.ndarray:
    value = per_feature(epsilon, "epsilon", inputs)
    if value.min() < 0:
        raise ValueError(f"`epsilon` must be 0 or more. Received: {value.min():g}.")
    return value


def limits(clip: Any, x: np.ndarray, inputs: Layout) -> tuple[np.ndarray, np.ndarray]:
    """`clip` for each feature, once the flat samples `x` are known to lie within it, at the model's precision."""
    try:
        low, high = (None, None) if clip is None else clip
    except (TypeError, ValueError):
        raise ValueError(f"`clip` must be a pair (low, high), or None. Received: {brief(clip)}.") from None
    low = per_feature(-np.inf if low is None else low, "clip", inputs, finite=False)
    high = per_feature(np.inf if high is None else high, "clip", inputs, finite=False)
    _require_order(low, high, "The low end of `clip` must not exceed its high end")
    extremes = np.stack([x.min(axis=0), x.max(axis=0)])
    seen = _as_seen(extremes, inputs)
    if np.isinf(seen).any():
        raise ValueError(f"`x` must fit the model's input dtype. Received: {extremes[np.isinf(seen)][0]:g}.")
    if (outside := seen != _as_seen(np.clip(extremes, low, high), inputs)).any():
        end, index = np.argwhere(outside)[0]
        raise ValueError(
            f"`x` must lie within `clip`, [{low[index]:g}, {high[index]:g}]. Received: {extremes[end, index]:.9g}. "
            "Scale the data as the model expects it, or change `clip`."
        )
    return low, high


@np.errstate(all="ignore")
def _as_seen(flat: np.ndarray, inputs: Layout) -> np.ndarray:
    parts = zip(inputs.split(flat), inputs.ports, strict=True)
    return flatten([part.astype(port.dtype) for part, port in parts])


def flatten(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """`[samples, size]`, from one array `[samples, *shape]` for each port."""
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1, dtype=np.float64)


def class_count(outputs: Layout) -> int:
    """How many classes a classifier has. A single output tells two apart."""
    if len(outputs.ports) > 1 or outputs.size != max(outputs.ports[0].shape, default=1):
        shapes = {port.name: port.shape for port in outputs.ports}
        raise ValueError(f"Labels need a model with one vector of class scores, not {shapes}. Use `prove` instead.")
    return max(outputs.size, 2)


def labels(y: Any, count: int, classes: int, *, batched: bool) -> np.ndarray:
    """`count` class indices, from indices or one-hot rows."""
    name = "y" if batched else "label"
    given = numbers(y, name)
    rows = given if batched else given[None]
    if rows.shape[:1] != (count,) or rows.size not in (count, count * classes):
        expected = f"{count} class indices or one-hot rows" if batched else "one class index or a one-hot row"
        raise ValueError(f"`{name}` must be {expected} of length {classes}. Received shape: {given.shape}.")
    if rows.size > count:
        rows = rows.reshape(count, classes)
        bad = np.any(rows != (np.arange(classes) == rows.argmax(axis=1)[:, None]), axis=1)
        if bad.any():
            raise ValueError(f"A one-hot label has a single 1 among 0s. Received: {brief(rows[bad][0].tolist())}.")
        return rows.argmax(axis=1)
    if (bad := ~np.isin(given, np.arange(classes))).any():
        raise ValueError(
            f"A label must be a whole number from 0 to {classes - 1}. Received: {_first(given, bad)}."
            + " For a regression model, use `prove` or `output_bounds`." * bool(np.any(given % 1))
        )
    return rows.reshape(count).astype(int)
