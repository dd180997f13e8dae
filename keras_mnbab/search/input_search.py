"""Branch and bound over the input box, for networks with few inputs: DeepPoly on many boxes a wave."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_mnbab.backend import Clock
from keras_mnbab.bounds.deeppoly import DeepPoly, Planes
from keras_mnbab.bounds.relaxations import Interval, bent
from keras_mnbab.bounds.rounding import model_noise, share
from keras_mnbab.bounds.solver import side_by_side
from keras_mnbab.search.inquiry import Inquiry
from keras_mnbab.search.subproblems import take

MODE = 0


class Boxes(NamedTuple):
    """One to a column."""

    lower: np.ndarray  # [inputs, B]
    upper: np.ndarray
    bounds: np.ndarray  # [cases, B]: on each case's margin; infinite once it is closed in this box
    layers: tuple[Interval, ...]


def suits(inquiry: Inquiry) -> bool:
    """Whether to split inputs. Boxes multiply with every input, so there must be many unstable neurons for each."""
    inputs = np.count_nonzero(inquiry.box[0] < inquiry.box[1])
    unstable = sum(bent(layer.function, *own).sum() for layer, own in zip(inquiry.network.layers, inquiry.layers, strict=True))
    return bool(0 < inputs <= 20 and unstable > 8 * 2 ** (inputs / 2))


class InputSearch:
    def __init__(self, inquiry: Inquiry, clock: Clock):
        self.inquiry, self.clock = inquiry, clock
        self._wave = int(np.clip(2**24 // inquiry.network.work, 16, 1024))

    def search(self) -> None:
        inquiry = self.inquiry
        cases = inquiry.open
        inquiry.subproblems += len(cases)
        self._stuck = np.full(len(inquiry.lower), np.inf)
        self._floor = inquiry.levels()[inquiry.members, 0].min(1)
        stack = [Boxes(*inquiry.box, np.where(inquiry.settled, np.inf, inquiry.lower)[:, None], tuple(inquiry.layers))]
        least = [stack[0].bounds.min(1)]
        while stack:
            wave = stack.pop()
            least.pop()
            while stack and len(wave.lower.T) + len(stack[-1].lower.T) <= self._wave:
                wave = side_by_side([wave, stack.pop()])
                least.pop()
            halves = self._step(wave)
            inquiry.subproblems += halves.lower.shape[1]
            order = np.argsort(-halves.bounds.min(0), kind="stable")
            for part in np.array_split(order, -(-len(order) // self._wave)) if len(order) else ():
                stack.append(take(halves, part))
                least.append(stack[-1].bounds.min(1))
            lowest = np.min([*least, self._stuck], axis=0)
            for case in cases:
                inquiry.bound_case(case, min(lowest[case], self._floor[case]), lowest[case] == np.inf)

    def _step(self, boxes: Boxes) -> Boxes:
        """Bound the boxes, shrink them to where a case may still be met, and halve them."""
        inquiry, network, box = self.inquiry, self.inquiry.network, boxes[:2]
        poly = DeepPoly(network, box, self.clock, boxes.layers)
        cases = np.flatnonzero((boxes.bounds < np.inf).any(1))
        rows, members = np.unique(inquiry.members[cases], return_inverse=True)
        planes = poly.planes(np.repeat(inquiry.rows[rows].T[..., None], boxes.lower.shape[1], axis=2))
        levels = inquiry.levels(model_noise(network, box, poly.layers))
        self._floor = np.fmin(self._floor, levels.min(1)[inquiry.members].min(1))
        room = levels[rows] - inquiry.offsets[rows]

        bounds = boxes.bounds.copy()
        lower, upper, effect = np.full_like(box[0], np.inf), np.full_like(box[0], -np.inf), np.zeros_like(box[0])
        for case, own in zip(cases, members, strict=True):
            own = np.unique(own)
            low, high = _shrunk(box, planes.coefficients[:, own], planes.least[own] - room[own])
            is_open = (bounds[case] < np.inf) & (low <= high).all(0)
            margins = planes.least[own] + inquiry.offsets[rows[own]]
            bounds[case] = np.where(is_open, np.fmax(bounds[case], margins.max(0)), np.inf)
            lower, upper = np.where(is_open, np.fmin(lower, low), lower), np.where(is_open, np.fmax(upper, high), upper)
            nearest = planes.coefficients[:, own[margins.argmax(0)], np.arange(len(is_open))]
            effect += is_open * np.abs(nearest)
            corners = np.where(nearest > 0, low, high)
            inquiry.offer(np.c_[corners[:, is_open], ((low + high) / 2)[:, is_open]])

        keep = (bounds < np.inf).any(0)
        boxes = take(Boxes(lower, upper, bounds, tuple(poly.layers)), keep)
        middle = (boxes.lower + boxes.upper) / 2
        width = (boxes.upper - boxes.lower) * (boxes.lower < middle) * (middle < boxes.upper)
        self._stuck = np.minimum(self._stuck, boxes.bounds[:, ~width.any(0)].min(1, initial=np.inf))
        score = self._score(boxes, effect[:, keep], rows) * width
        axis, count = np.where(score.max(0) > 0, score.argmax(0), width.argmax(0)), np.flatnonzero(width.any(0))
        halves, axis, columns = take(boxes, np.tile(count, 2)), axis[count], np.arange(len(count))
        halves.lower[axis, columns] = halves.upper[axis, columns + len(count)] = middle[axis, count]
        return halves

    def _score(self, boxes: Boxes, effect: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return effect


def _shrunk(box: Interval, coefficients: np.ndarray, excess: np.ndarray) -> Interval:
    """The part of each box where every plane is at most 0. `excess` `[K, B]` is each plane's least value on the box.

    An empty part has some lower end above its upper end.
    """
    lower, upper = (side[:, None] for side in box)
    reach = -excess / np.abs(coefficients)
    reach += share(0) * (np.abs(reach) + np.abs(lower) + np.abs(upper))
    low = np.fmax.reduce(np.where(coefficients < 0, np.fmax(upper - reach, lower), lower), axis=1)
    high = np.fmin.reduce(np.where(coefficients > 0, np.fmin(lower + reach, upper), upper), axis=1)
    return low, np.where((excess > 0).any(0), -np.inf, high)
