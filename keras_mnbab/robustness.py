"""Local robustness as queries: every input near a sample keeps the sample's label."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_mnbab import validation
from keras_mnbab.graph.model import Model
from keras_mnbab.query import Case, Query


class Neighbourhoods(NamedTuple):
    """The inputs within `radius` of each sample, and between `low` and `high`."""

    x: np.ndarray  # [samples, inputs]
    labels: np.ndarray  # [samples]
    radius: np.ndarray  # [inputs]
    low: np.ndarray
    high: np.ndarray
    outputs: int

    @classmethod
    def checked(
        cls, model: Model, samples: list[np.ndarray], y: Any, epsilon: Any, clip: Any, *, batched: bool
    ) -> "Neighbourhoods":
        x = validation.flatten(samples)
        labels = validation.labels(y, len(x), validation.class_count(model.outputs), batched=batched)
        radius = validation.radius(epsilon, model.inputs)
        return cls(x, labels, radius, *validation.limits(clip, x, model.inputs), model.outputs.size)

    def only(self, positions: list[int]) -> "Neighbourhoods":
        return self._replace(x=self.x[positions], labels=self.labels[positions])

    def within(self, epsilon: float) -> "Neighbourhoods":
        return self._replace(radius=np.full_like(self.radius, epsilon))

    @property
    def reach(self) -> float:
        """A radius at which every neighbourhood holds all that lies between `low` and `high`."""
        return float(np.nextafter(np.maximum(self.x - self.low, self.high - self.x).max(), np.inf))

    def queries(self) -> Iterator[Query]:
        for x, label in zip(self.x, self.labels, strict=True):
            ends = -_add_down(-x, self.radius), _add_down(x, self.radius)
            lower, upper = np.clip(ends, self.low, self.high)
            cases = (Case(row[None], np.zeros(1), np.zeros(1, bool)) for row in _margins(label, self.outputs))
            yield Query(lower, upper, tuple(cases), logits=True, start=np.clip(x, lower, upper))


def is_correct(logits: np.ndarray, label: int) -> bool:
    """Whether `label` wins outright."""
    return bool(np.all(_margins(label, len(logits)) @ logits > 0))


def _margins(label: int, outputs: int) -> np.ndarray:
    """One row for each rival class: the label's logit less the rival's. A single logit is compared with 0."""
    if outputs == 1:
        return np.array([[1.0 if label else -1.0]])
    rows = -np.delete(np.eye(outputs), label, axis=0)
    rows[:, label] = 1
    return rows


def _add_down(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a + b` rounded down, so that no float in a box lies farther than its radius. The error is Knuth's two-sum."""
    total = a + b
    added = total - a
    error = (a - (total - added)) + (b - added)
    return np.where(error < 0, np.nextafter(total, -np.inf), total)
