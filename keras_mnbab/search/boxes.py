"""Parts of the input box, and what DeepPoly shows of each: where an inquiry's cases may still be met."""

from typing import NamedTuple

import numpy as np

from keras_mnbab.backend import Budget, joined, take
from keras_mnbab.bounds.deeppoly import DeepPoly, Planes
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.bounds.rounding import model_noise, share
from keras_mnbab.search.goals import halves
from keras_mnbab.search.inquiry import Inquiry, Part


class Boxes(NamedTuple):
    """One to a column."""

    lower: np.ndarray  # [inputs, B]
    upper: np.ndarray
    bounds: np.ndarray  # [cases, B]: on each case's margin; infinite once it is closed in this box
    lo: np.ndarray  # [neurons, B]: on the inputs of all activations
    hi: np.ndarray

    @staticmethod
    def whole(inquiry: Inquiry) -> "Boxes":
        bounds = np.where(inquiry.settled, np.inf, np.minimum(inquiry.lower, np.finfo(float).max))
        return Boxes(*inquiry.box, bounds[:, None], *joined(inquiry.layers))

    @property
    def is_open(self) -> np.ndarray:
        return self.bounds.min(0) < np.inf

    def halved(self, axes: np.ndarray) -> "Boxes":
        columns = np.arange(len(axes))
        middle = (self.lower[axes, columns] + self.upper[axes, columns]) / 2
        return Boxes(*halves((self.lower, self.upper), axes, middle), *take(self[2:], np.tile(columns, 2)))

    def part(self, inquiry: Inquiry, i: int) -> Part:
        return Part(inquiry, take((self.lower, self.upper), [i]), np.flatnonzero(self.bounds[:, i] < np.inf))


class Narrowed(NamedTuple):
    boxes: Boxes  # around what is left open
    poly: DeepPoly
    levels: np.ndarray  # [rows, B]
    aim: np.ndarray  # [outputs, B]: the row that is farthest from closing each box
    corners: np.ndarray  # [inputs, any]: where the planes are least


def narrow(inquiry: Inquiry, boxes: Boxes, budget: Budget) -> Narrowed:
    """Bound open boxes, and shrink them to where a case may still be met."""
    network, box, bounds = inquiry.network, (boxes.lower, boxes.upper), boxes.bounds.copy()
    known = zip(*(np.split(side, np.cumsum(network.widths[1:-1])) for side in (boxes.lo, boxes.hi)), strict=True)
    poly = DeepPoly(network, box, budget, list(known))
    cases, count = np.flatnonzero((bounds < np.inf).any(1)), bounds.shape[1]
    rows, members = np.unique(inquiry.members[cases], return_inverse=True)
    planes = poly.planes(np.repeat(inquiry.rows[rows].T[..., None], count, axis=2))
    levels = inquiry.levels(model_noise(network, box, poly.layers))
    margins = np.minimum(planes.least + inquiry.offsets[rows], np.finfo(float).max)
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
    aim = inquiry.rows[rows[best[bounds.argmin(0), np.arange(count)]]].T
    return Narrowed(Boxes(lower, upper, bounds, *joined(poly.layers)), poly, levels, aim, np.hstack(corners))


def _shrunk(box: Interval, planes: Planes) -> Interval:
    """Around the part of each box where no plane is positive. If it is empty, some lower end is above its upper."""
    (lower, upper), (coefficients, least) = (side[:, None] for side in box), planes
    reach = -least / np.abs(coefficients)
    reach += share(0) * (np.abs(reach) + np.abs(lower) + np.abs(upper))
    low = np.where(coefficients < 0, np.fmax(upper - reach, lower), lower).max(1)
    high = np.where(coefficients > 0, np.fmin(lower + reach, upper), upper).min(1)
    return low, np.where((least > 0).any(0), -np.inf, high)
