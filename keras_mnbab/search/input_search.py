"""Branch and bound over the input box, for networks with few inputs: DeepPoly on many boxes a wave."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_mnbab.backend import Budget, joined, take
from keras_mnbab.bounds.deeppoly import DeepPoly, Planes
from keras_mnbab.bounds.relaxations import Interval, bent
from keras_mnbab.bounds.rounding import model_noise, share
from keras_mnbab.search.inquiry import Inquiry, Part
from keras_mnbab.search.pool import Pool

MAX_INPUTS = 20


class Boxes(NamedTuple):
    """One to a column."""

    lower: np.ndarray  # [inputs, B]
    upper: np.ndarray
    bounds: np.ndarray  # [cases, B]: on each case's margin; infinite once it is closed in this box
    lo: np.ndarray  # [neurons, B]: on the inputs of all activations
    hi: np.ndarray
    kinks: np.ndarray  # [B]: unstable ReLUs
    stalled: np.ndarray  # [B]: splits since that number last fell


def has_few_inputs(inquiry: Inquiry) -> bool:
    """Whether to split inputs. Boxes multiply with every input, so there must be many unstable neurons for each."""
    inputs = np.count_nonzero(inquiry.box[0] < inquiry.box[1])
    pairs = zip(inquiry.network.layers, inquiry.layers, strict=True)
    return bool(
        0 < inputs <= MAX_INPUTS and sum(bent(x.function, *own).sum() for x, own in pairs) > 8 * 2 ** (inputs / 2)
    )


class InputSearch:
    """A box whose ReLUs stay unstable however it is split, or that cannot be split, goes to `finish`."""

    def __init__(self, inquiry: Inquiry, budget: Budget, finish: Callable[[Part], None]):
        self.inquiry, self.budget, self._finish = inquiry, budget, finish
        self._patience = 3 * np.count_nonzero(inquiry.box[0] < inquiry.box[1]) + 3
        self._stuck = np.full(len(inquiry.lower), np.inf)
        self._floor = np.full(len(inquiry.lower), np.inf)  # the lowest level at which any part was closed

    def search(self) -> None:
        """Raises when it finds a counterexample or runs out of time; the inquiry always has the bounds so far."""
        inquiry, pool = self.inquiry, Pool[Boxes](self.budget)
        cases, size = inquiry.open, int(np.clip(2**23 // inquiry.network.work, 16, 512))
        inquiry.subproblems += len(cases)
        bounds, (lo, hi) = np.where(inquiry.settled, np.inf, inquiry.lower)[:, None], joined(inquiry.layers)
        wave = Boxes(*inquiry.box, bounds, lo, hi, np.array([-1]), np.array([0]))
        due = 0.0
        while len(cases):
            halves = self._step(wave)
            inquiry.subproblems += len(halves.kinks)
            pool.push(halves, halves.bounds.min(0))
            if inquiry.subproblems >= due or not len(pool):
                least, due = (
                    np.min([self._stuck, *pool.field(lambda boxes: boxes.bounds)], axis=0),
                    1.2 * inquiry.subproblems,
                )
                for case in cases:
                    inquiry.bound_case(case, min(least[case], self._floor[case]), least[case] == np.inf)
            if not len(pool):
                return
            wave = pool.pop(size)

    def _step(self, boxes: Boxes) -> Boxes:
        """Bound the boxes, shrink them to where a case may still be met, and halve them."""
        inquiry, network = self.inquiry, self.inquiry.network
        known = zip(*(np.split(side, np.cumsum(network.widths[1:-1])) for side in (boxes.lo, boxes.hi)), strict=True)
        poly = DeepPoly(network, (boxes.lower, boxes.upper), self.budget, list(known))
        lower, upper, bounds, aim = self._narrow(poly, boxes.bounds)
        pairs = zip(network.layers, poly.layers, strict=True)
        kinks = sum((bent("relu", *own).sum(0) for x, own in pairs if x.function == "relu"), 0 * boxes.kinks)
        stalled = (boxes.stalled + 1) * (kinks == boxes.kinks) * (kinks > 0)
        blame = poly.blame(aim) * (upper - lower) / (boxes.upper - boxes.lower)
        boxes = Boxes(lower, upper, bounds, *joined(poly.layers), kinks, stalled)

        is_open, middle = (bounds < np.inf).any(0), (lower + upper) / 2
        width = np.where((lower < middle) & (middle < upper), upper - lower, 0)
        spent = (stalled > self._patience) | ~width.any(0)
        for i in np.flatnonzero(is_open & spent):
            part = Part(inquiry, (lower[:, [i]], upper[:, [i]]), np.flatnonzero(bounds[:, i] < np.inf))
            self._finish(part)
            found, inquiry.subproblems = np.fmax(part.lower, bounds[:, i]), inquiry.subproblems + part.subproblems
            self._floor = np.minimum(self._floor, found)
            self._stuck = np.minimum(self._stuck, np.where(part.settled, np.inf, found))

        parents, blame = np.flatnonzero(is_open & ~spent), np.where(width > 0, np.nan_to_num(blame), 0)
        axis = np.where(blame.max(0) > 0, blame.argmax(0), width.argmax(0))[parents]
        halves, columns = take(boxes, np.tile(parents, 2)), np.arange(len(parents))
        halves.lower[axis, columns] = halves.upper[axis, columns + len(parents)] = middle[axis, parents]
        return halves

    def _narrow(self, poly: DeepPoly, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The boxes around what is left open, the cases' new bounds, and the row to aim at in each box."""
        inquiry, box, bounds = self.inquiry, poly.box, bounds.copy()
        cases, count = np.flatnonzero((bounds < np.inf).any(1)), bounds.shape[1]
        rows, members = np.unique(inquiry.members[cases], return_inverse=True)
        planes = poly.planes(np.repeat(inquiry.rows[rows].T[..., None], count, axis=2))
        levels = inquiry.levels(model_noise(inquiry.network, box, poly.layers))
        self._floor = np.fmin(self._floor, levels.min(1)[inquiry.members].min(1))
        margins = planes.least + inquiry.offsets[rows]
        lower, upper = np.full_like(box[0], np.inf), np.full_like(box[0], -np.inf)
        best, corners = np.zeros(bounds.shape, int), []
        for case, own in zip(cases, members, strict=True):
            own = np.unique(own)
            low, high = _shrunk(box, Planes(planes.coefficients[:, own], (margins - levels[rows])[own]))
            is_open = (bounds[case] < np.inf) & (low <= high).all(0)
            bounds[case] = np.where(is_open, np.fmax(bounds[case], margins[own].max(0)), np.inf)
            lower, upper = np.where(is_open, np.fmin(lower, low), lower), np.where(is_open, np.fmax(upper, high), upper)
            best[case] = own[margins[own].argmax(0)]
            corners.append(np.where(planes.coefficients[:, best[case], np.arange(count)] > 0, low, high)[:, is_open])
        inquiry.offer(np.hstack(corners))
        return lower, upper, bounds, inquiry.rows[rows[best[bounds.argmin(0), np.arange(count)]]].T


def _shrunk(box: Interval, planes: Planes) -> Interval:
    """Around the part of each box where no plane is positive. If it is empty, some lower end is above its upper."""
    (lower, upper), (coefficients, least) = (side[:, None] for side in box), planes
    reach = -least / np.abs(coefficients)
    reach += share(0) * (np.abs(reach) + np.abs(lower) + np.abs(upper))
    low = np.where(coefficients < 0, np.fmax(upper - reach, lower), lower).max(1)
    high = np.where(coefficients > 0, np.fmin(lower + reach, upper), upper).min(1)
    return low, np.where((least > 0).any(0), -np.inf, high)
