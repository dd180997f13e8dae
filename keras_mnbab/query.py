"""What the search is asked: whether any input in a box reaches an unsafe case."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    """One way to fail: every entry of `rows @ y + offsets` is at most 0, and below 0 where `strict`."""

    rows: np.ndarray  # [K, outputs], K >= 1
    offsets: np.ndarray  # [K]
    strict: np.ndarray  # [K] of bool


class Query(NamedTuple):
    """The property holds if no input with `lower <= x <= upper` meets any of `cases`.

    Its margin at a point is the least, over the cases, of the case's largest row. With `logits`, the rows read
    each output before its softmax or sigmoid head, if it has one. `start` is a point of the box to try first.
    Where the cases were rounded from a formula, `exact` says whether finite outputs really fail.
    """

    lower: np.ndarray  # [inputs], finite, float64
    upper: np.ndarray
    cases: tuple[Case, ...]
    logits: bool = False
    start: np.ndarray | None = None
    exact: Callable[[Sequence[float]], bool] | None = None
