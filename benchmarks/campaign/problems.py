"""Random networks, regions and properties, all near 1 in size, each with its true worst margin."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.campaign.exact import worst_margin
from benchmarks.campaign.models import Shape
from benchmarks.campaign.networks import Arithmetic, Layer
from keras_mnbab.query import Case


class Region(NamedTuple):
    """The inputs within `epsilon` of `x`, and no larger than `limit`."""

    x: np.ndarray
    epsilon: np.ndarray
    limit: float

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        return np.maximum(self.x - self.epsilon, -self.limit), np.minimum(self.x + self.epsilon, self.limit)


class Problem(NamedTuple):
    layers: list[Layer]
    region: Region
    cases: tuple[Case, ...]
    label: int | None  # if the cases are those of robustness
    margin: tuple[float, float]


@lru_cache(1)
def random_problem(seed: int) -> Problem:
    rng = np.random.default_rng([seed, 0])
    shape, hidden = ARCHITECTURES[rng.integers(len(ARCHITECTURES))](rng)
    region, outputs = _region(rng, shape), int(rng.choice([1, 1, 2, 3]))
    features = Arithmetic().forward(hidden, region.x[None]).size
    layers = [*hidden, _layer(rng, (features, outputs), slope=1)._replace(shortcut=_shortcut(rng, shape, outputs))]
    if rng.random() < 0.4:
        label = int(rng.integers(max(outputs, 2)))
        cases = _robustness(label, outputs)
    else:
        label, cases = None, _formula(rng, Arithmetic().forward(layers, region.x[None])[0])
    return Problem(layers, region, cases, label, worst_margin(layers, *region.box, cases))


def _dense(rng: Generator) -> tuple[Shape, list[Layer]]:
    depth = rng.integers(1, 5)
    return _stack(rng, rng.integers(2, 13), rng.integers(3, 3 + 16 // depth, depth))


def _few_inputs(rng: Generator) -> tuple[Shape, list[Layer]]:
    """Enough neurons for each input that the box is split instead of the neurons."""
    return _stack(rng, rng.integers(1, 3), rng.integers(10, 15, 2))


def _residual(rng: Generator) -> tuple[Shape, list[Layer]]:
    width = rng.integers(3, 7)
    shape, layers = _stack(rng, rng.integers(2, 9), np.array([width, rng.integers(2, 7), width]))
    return shape, [*layers[:2], layers[2]._replace(residual=True)]


def _convolutional(rng: Generator) -> tuple[Shape, list[Layer]]:
    shape, pool = (3, int(rng.integers(3, 5)), int(rng.integers(1, 3))), rng.random() < 0.5
    first = _layer(rng, (2, 2, shape[-1], 2), _slope(rng))._replace(pool=pool)
    return shape, [first, _layer(rng, (2, 4) if pool else (2, 2, 2, 2), _slope(rng))]


ARCHITECTURES = (_dense, _dense, _few_inputs, _residual, _convolutional)


def _stack(rng: Generator, inputs: int | np.integer, widths: np.ndarray) -> tuple[Shape, list[Layer]]:
    shape, slope = (int(inputs),), _slope(rng)
    first, *rest = (_layer(rng, pair, slope) for pair in zip([*shape, *widths], widths, strict=False))
    return shape, [first, *(layer._replace(shortcut=_shortcut(rng, shape, len(layer.bias))) for layer in rest)]


def _layer(rng: Generator, shape: Shape, slope: float) -> Layer:
    return Layer(_kernel(rng, shape), _single(0.3 * rng.normal(size=shape[-1])), slope)


def _kernel(rng: Generator, shape: Shape) -> np.ndarray:
    """Some are sparse, and some have only a few distinct values: ties make hulls and programs degenerate."""
    weights = rng.normal(size=shape)
    weights = np.round(weights) if rng.random() < 0.15 else weights
    return _single(1.2 * weights / math.sqrt(math.prod(shape[:-1])))


def _shortcut(rng: Generator, inputs: Shape, width: int) -> np.ndarray | None:
    return _kernel(rng, (math.prod(inputs), width)) / 4 if rng.random() < 0.1 else None


def _slope(rng: Generator) -> float:
    return float(rng.choice([0, 0, 0, 0, 0.125, 0.375]))


def _single(values: np.ndarray) -> np.ndarray:
    """Rounded, so that every dtype holds the same network."""
    return values.astype(np.float32).astype(float)


def _region(rng: Generator, shape: Shape) -> Region:
    x, limit = _single(rng.uniform(-0.7, 0.7, shape)), float(rng.choice([0.75, 8]))
    epsilon = rng.choice([0.1, 0.5, 1, 1, 2]) * rng.uniform(rng.choice([0.2, 1]), 1, shape)
    return Region(x, epsilon * (rng.random(shape) >= rng.choice([0, 0, 0.3])), limit)


def _robustness(label: int, outputs: int) -> tuple[Case, ...]:
    unit = np.eye(outputs)
    rows = [2.0 * label - unit[0]] if outputs == 1 else unit[label] - np.delete(unit, label, axis=0)
    return tuple(Case(row[None], np.zeros(1), np.zeros(1, bool)) for row in rows)


def _formula(rng: Generator, centre: np.ndarray) -> tuple[Case, ...]:
    """An or of ands. The rows are nearly level at the outputs `centre`, so that any of them may be the one to count."""
    rows = [rng.normal(size=(count, len(centre))) for count in rng.choice([1, 1, 2, 3], rng.choice([1, 1, 2]))]
    return tuple(Case(own, 0.05 * rng.normal(size=len(own)) - own @ centre, rng.random(len(own)) < 0.5) for own in rows)
