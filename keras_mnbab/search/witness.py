"""Counterexamples count only at values that the model can take in, and only once the model itself shows them."""

from fractions import Fraction

import numpy as np

from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.graph.heads import SIGMOID
from keras_mnbab.graph.model import Layout
from keras_mnbab.query import Case, Query
from keras_mnbab.search.translation import Networks


def _cast(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iub":
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        x = np.clip(np.round(x), *limits)
    return x.astype(dtype)


def nearest(layout: Layout, x: np.ndarray) -> np.ndarray:
    """What the model sees of flat inputs."""
    parts = zip(layout.split(x), layout.ports, strict=True)
    return np.concatenate([_cast(part.ravel(), port.dtype) for part, port in parts], dtype=np.float64)


def _at_least(x: np.ndarray, dtype: np.dtype, sign: int) -> np.ndarray:
    """`x` rounded to `dtype`: upward if `sign` is 1, and downward if it is -1."""
    if dtype.kind in "iub":
        return _cast(sign * np.ceil(sign * x), dtype)
    rounded = x.astype(dtype)
    return np.where(sign * (rounded.astype(float) - x) < 0, np.nextafter(rounded, dtype.type(sign * np.inf)), rounded)


def inner_box(layout: Layout, lower: np.ndarray, upper: np.ndarray) -> Interval:
    """The box of the model's own values inside a box. A side too thin to hold one gets the value nearest to it."""
    low, high = (
        np.concatenate(
            [_at_least(x.ravel(), port.dtype, sign) for x, port in zip(layout.split(side), layout.ports, strict=True)],
            dtype=np.float64,
        )
        for side, sign in ((lower, 1), (upper, -1))
    )
    closest = nearest(layout, (lower + upper) / 2)
    return np.where(low > high, closest, low), np.where(low > high, closest, high)


def fails(networks: Networks, query: Query, x: np.ndarray) -> bool:
    """Whether the model itself, run on `x`, meets an unsafe case."""
    y = networks.model.run(x[None])[0]
    if query.exact:
        return bool(np.isfinite(y).all()) and query.exact(y.tolist())
    if query.logits:  # a sigmoid is at one half where its logit is at zero
        y = y - 0.5 * (networks.kinds == SIGMOID)
    return any(_meets(case, y) for case in query.cases)


def _meets(case: Case, outputs: np.ndarray) -> bool:
    """Whether the outputs are in the unsafe case, in exact arithmetic."""
    for row, offset, strict in zip(*case, strict=True):
        used = np.flatnonzero(row)
        if not np.isfinite(outputs[used]).all():
            return False
        value = Fraction(offset) + sum(Fraction(row[i]) * Fraction(outputs[i]) for i in used)
        if value > 0 or (strict and value == 0):
            return False
    return True
