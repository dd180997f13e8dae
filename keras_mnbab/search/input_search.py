"""Branch and bound over the input box, for networks with few inputs: DeepPoly on many boxes a wave."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_mnbab.backend import Budget, take
from keras_mnbab.bounds.relaxations import bent
from keras_mnbab.search.boxes import Boxes, narrow
from keras_mnbab.search.inquiry import Inquiry, Part
from keras_mnbab.search.pool import Pool
from keras_mnbab.search.steps import Halving, Handover, Narrowing

MAX_INPUTS = 20
PATIENCE = 3
"""Splits of each input that a box gets to make a ReLU stable."""


class Waiting(NamedTuple):
    boxes: Boxes
    number: np.ndarray  # [B]: as the proof's steps know it
    kinks: np.ndarray  # unstable ReLUs
    stalled: np.ndarray  # splits since that number last fell


def has_few_inputs(inquiry: Inquiry) -> bool:
    """Whether to split inputs. Boxes multiply with every input, so there must be many unstable neurons for each."""
    inputs = np.count_nonzero(inquiry.box[0] < inquiry.box[1])
    pairs = zip(inquiry.network.layers, inquiry.layers, strict=True)
    return bool(
        0 < inputs <= MAX_INPUTS and sum(bent(x.function, *own).sum() for x, own in pairs) > 8 * 2 ** (inputs / 2)
    )


class InputSearch:
    """A box goes to `finish` once splitting cannot help: its ReLUs stay unstable, or it is linear, or a point."""

    def __init__(self, inquiry: Inquiry, budget: Budget, finish: Callable[[Part], None]):
        self.inquiry, self.budget, self._finish = inquiry, budget, finish
        self._patience = PATIENCE * (np.count_nonzero(inquiry.box[0] < inquiry.box[1]) + 1)
        self._stuck = np.full(len(inquiry.lower), np.inf)
        self._floor = np.full(len(inquiry.lower), np.inf)  # the lowest level at which any part was closed
        self._numbered = 1

    def search(self) -> None:
        """Raises when it finds a counterexample or runs out of time; the inquiry always has the bounds so far."""
        inquiry, pool = self.inquiry, Pool[Waiting](self.budget)
        cases, size = inquiry.open, int(np.clip(2**23 // inquiry.network.work, 16, 512))
        inquiry.subproblems += len(cases)
        wave, due = Waiting(Boxes.whole(inquiry), np.array([0]), np.array([-1]), np.array([0])), 0.0
        while len(cases):
            halves = self._step(wave)
            inquiry.subproblems += len(halves.number)
            pool.push(halves, halves.boxes.bounds.min(0))
            if inquiry.subproblems >= due or not len(pool):
                least = np.min([self._stuck, *pool.field(lambda waiting: waiting.boxes.bounds)], axis=0)
                due = 1.2 * inquiry.subproblems
                for case in cases:
                    inquiry.bound_case(case, min(least[case], self._floor[case]), least[case] == np.inf)
            if not len(pool):
                return
            wave = pool.pop(size)

    def _step(self, wave: Waiting) -> Waiting:
        """Narrow the boxes, and halve each along the input that causes most of its slack."""
        inquiry = self.inquiry
        boxes, poly, levels, aim, corners = narrow(inquiry, wave.boxes, self.budget)
        inquiry.record(Narrowing(wave.number))
        self._floor = np.fmin(self._floor, levels.min(1)[inquiry.members].min(1))
        inquiry.offer(corners)
        functions = [layer.function for layer in inquiry.network.layers]
        bends = np.array([bent(function, *own).sum(0) for function, own in zip(functions, poly.layers, strict=True)])
        kinks = bends[np.equal(functions, "relu")].sum(0)
        stalled = (wave.stalled + 1) * (kinks == wave.kinks) * (kinks > 0)

        (lower, upper), middle = boxes[:2], (boxes.lower + boxes.upper) / 2
        width = np.where((lower < middle) & (middle < upper), upper - lower, 0)
        spent = (stalled > self._patience) | ~width.any(0) | ~bends.any(0)
        for i in np.flatnonzero(boxes.is_open & spent).tolist():
            self._hand_over(boxes.part(inquiry, i), wave.number[i], boxes.bounds[:, i])

        blame = np.where(width > 0, np.nan_to_num(poly.blame(aim) * width / (wave.boxes.upper - wave.boxes.lower)), 0)
        parents = np.flatnonzero(boxes.is_open & ~spent)
        axes = np.where(blame.max(0) > 0, blame.argmax(0), width.argmax(0))[parents]
        if len(parents):
            inquiry.record(Halving(wave.number[parents], axes))
        numbers = self._numbered + np.arange(2 * len(parents))
        self._numbered += len(numbers)
        return Waiting(take(boxes, parents).halved(axes), numbers, *take((kinks, stalled), np.tile(parents, 2)))

    def _hand_over(self, part: Part, number: int, bounds: np.ndarray) -> None:
        self._finish(part)
        found = np.fmax(part.lower, bounds)
        self.inquiry.subproblems += part.subproblems
        self.inquiry.record(Handover(number, len(part.proof or ())), *part.proof or ())
        self._floor = np.minimum(self._floor, found)
        self._stuck = np.minimum(self._stuck, np.where(part.settled, np.inf, found))
