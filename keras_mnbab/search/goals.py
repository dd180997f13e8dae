"""An inquiry's rows and cases as goals on a condensed system, and what bounds on those goals mean."""

import numpy as np

from keras_mnbab.backend import Budget
from keras_mnbab.bounds.condense import Condensed, Refine, condense
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.bounds.rounding import model_noise, share
from keras_mnbab.bounds.statement import Question, goals_of
from keras_mnbab.search.inquiry import Inquiry


def condense_for(inquiry: Inquiry, refine: Refine | None, budget: Budget) -> Condensed:
    """Condense within the inquiry's bounds so far, and give it the new ones, with those on its rows that come free."""
    condensed = condense(inquiry.network, inquiry.box, budget, refine, inquiry.layers)
    own = RowGoals(inquiry, condensed, inquiry.open_rows, budget)
    inquiry.layers = condensed.layers
    inquiry.noise = np.fmin(inquiry.noise, model_noise(inquiry.network, inquiry.box, inquiry.layers))
    constant, coefficients = own.goals
    reach = np.abs(coefficients).sum(0)
    own.report(constant[0] - reach - share(len(coefficients)) * (np.abs(constant[0]) + reach))
    return condensed


class RowGoals:
    """Some rows, each by itself."""

    def __init__(self, inquiry: Inquiry, condensed: Condensed, rows: np.ndarray, budget: Budget):
        budget.need(32 * max(len(rows), inquiry.rows.shape[1]) * condensed.system.width)
        self._inquiry, self._rows = inquiry, rows
        self.goals, self._radii = goals_of(condensed.outputs, inquiry.rows[rows], condensed.system.width)

    def report(self, least: np.ndarray) -> np.ndarray:
        """Tell the inquiry the goals' lower bounds. Returns those that follow for all of its rows."""
        inquiry, found = self._inquiry, least * self._radii
        bounds = np.full(len(inquiry.rows), -np.inf)
        bounds[self._rows] = found - share(0) * np.abs(found) + inquiry.offsets[self._rows, 0]
        inquiry.bound_rows(np.where(np.isfinite(bounds), bounds, -np.inf), inquiry.noise)
        return bounds


class CaseGoals:
    """One case's rows less their levels, scaled. The case is met only where none of them is positive."""

    def __init__(self, inquiry: Inquiry, case: int, condensed: Condensed):
        self.inquiry, self.case, self.condensed = inquiry, case, condensed
        self._rows = np.unique(inquiry.members[case])
        self._levels = inquiry.levels()[self._rows, 0]
        goals, self._radii = goals_of(condensed.outputs, inquiry.rows[self._rows], condensed.system.width)
        shift = (inquiry.offsets[self._rows, 0] - self._levels) / self._radii
        self.goals = goals._replace(constant=goals.constant + shift - share(0) * np.abs(shift))

    @property
    def enough(self) -> float:
        """A subproblem is closed above this bound: 0, or less if the levels have dropped."""
        return float(((self.inquiry.levels()[self._rows, 0] - self._levels) / self._radii).max())

    def report(self, least: float, whole_box: bool = False) -> None:
        """Tell the inquiry the least bound left. What was closed or assumed away is known only to be `enough`."""
        bound = least if whole_box else min(least, self.enough)
        self.inquiry.bound_case(self.case, float((self._levels + bound * self._radii).min()), least > self.enough)

    def within(self, bounds: Interval, seed: np.ndarray | None = None) -> Question:
        """If `goal + t seed . z >= b`, then `seed . z >= b / t` wherever the case is met."""
        return Question(self.goals, *bounds, np.zeros((len(bounds[0]), 1)) if seed is None else seed)

    def narrowed(self, bounds: Interval, neurons: np.ndarray, owners: np.ndarray, lowest: np.ndarray) -> Interval:
        """`bounds` `[U, B]`, given lower bounds on `z` of each neuron in its owner's column, and then on minus it."""
        low, high = np.split(np.clip(lowest, -2, 2), 2)
        center, radius = (field[neurons, 0] for field in self.condensed.system.neurons[:2])
        rounding = share(0) * (np.abs(center) + radius)
        lo, hi = bounds[0].copy(), bounds[1].copy()
        lo[neurons, owners] = np.maximum(lo[neurons, owners], center + radius * low - rounding)
        hi[neurons, owners] = np.minimum(hi[neurons, owners], center - radius * high + rounding)
        return lo, hi


def halves(bounds: Interval, axes: np.ndarray, at: np.ndarray) -> Interval:
    """Each column cut on one axis: all the upper halves, then all the lower."""
    (lo, hi), columns = (np.tile(side, 2) for side in bounds), np.arange(len(axes))
    lo[axes, columns] = np.maximum(at, lo[axes, columns])
    hi[axes, columns + len(axes)] = np.minimum(at, hi[axes, columns])
    return lo, hi
