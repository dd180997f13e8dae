"""One case on one condensed system, and what can be done for its subproblems: bound them and tighten them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import map_arrays
from keras_mnbab.bounds.backsubstitution import Duals, Point
from keras_mnbab.bounds.condense import Condensed
from keras_mnbab.bounds.refine import least
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.solver import Goals, Question, Solver, goals_of
from keras_mnbab.bounds.system import Forms
from keras_mnbab.search.inquiry import Inquiry


class Subproblems(NamedTuple):
    """One to a column. A split is just a neuron's `lo` or `hi` set to the point of the split."""

    lo: np.ndarray  # [U, B]
    hi: np.ndarray
    duals: Duals
    bound: np.ndarray  # [B]
    point: Point | None = None


def take(record: tuple, index: np.ndarray | slice) -> tuple:
    return map_arrays(lambda x: x[..., index], record)


class Prover:
    """Its goals are the case's rows less their levels, scaled. It looks only where none of them is positive."""

    def __init__(self, inquiry: Inquiry, case: int, condensed: Condensed, solver: Solver, tighten: bool):
        self.inquiry, self.case, self.condensed, self.solver, self.assume = inquiry, case, condensed, solver, tighten
        self._rows = np.unique(inquiry.members[case])
        self._levels = inquiry.levels()[self._rows, 0]
        goals, self._radii = goals_of(condensed.outputs, inquiry.rows[self._rows], solver.width)
        shift = (inquiry.offsets[self._rows, 0] - self._levels) / self._radii
        self.goals = goals._replace(constant=goals.constant + shift - share(0) * np.abs(shift))

    @property
    def enough(self) -> float:
        """A subproblem is closed above this bound: 0, or less if the levels have dropped."""
        return float(((self.inquiry.levels()[self._rows, 0] - self._levels) / self._radii).max())

    def margin(self, bound: float) -> float:
        """The lower bound on the case's margin, given the least bound of its subproblems."""
        return float((self._levels + min(bound, self.enough) * self._radii).min())

    def root(self, duals: Duals) -> Subproblems:
        neurons, count = self.solver.system.neurons, len(self._rows)
        weights = np.full((count, 1), 1 / count, np.float32) if count > 1 else None
        return Subproblems(neurons.lo, neurons.hi, duals._replace(weights=weights), np.array([-np.inf]))

    def question(self, subproblems: Subproblems) -> Question:
        return Question(self.goals, subproblems.lo, subproblems.hi, np.zeros((len(subproblems.lo), 1)))

    def bounded(self, subproblems: Subproblems, steps: int, rate: float) -> Subproblems:
        """With better duals and bounds. The worst of the relaxed minimisers are tried as counterexamples."""
        bound, xi, duals, point = self.solver.solve(self.question(subproblems), subproblems.duals, steps, rate)
        if duals.weights is not None:  # they sum to 1 only up to float32
            total = duals.weights.sum(0, dtype=float)
            bound = bound / total - share(len(duals.weights)) * np.abs(bound)
        bound = np.where((subproblems.lo > subproblems.hi).any(0), np.inf, np.fmax(bound, subproblems.bound))
        worst = np.argsort(bound)[:2]
        worst = xi[:, worst[bound[worst] <= self.enough]]
        self.inquiry.offer(self.condensed.inputs_at(np.c_[worst, np.sign(worst)]))
        return subproblems._replace(duals=duals, bound=bound, point=point)

    def lowest(self, subproblems: Subproblems, owners: np.ndarray, seeds: csr_array, steps: int) -> np.ndarray:
        """Lower bounds on each row of `seeds @ z`, in the subproblem that owns it.

        With tightening, they hold only where the goal is not positive: if `goal + t seed . z >= b`, then there
        `seed . z >= b / t`.
        """
        system, bounds = self.solver.system, []
        for start in range(0, len(owners), 4 * self.solver.chunk):
            batch = slice(start, start + 4 * self.solver.chunk)
            own = take(subproblems._replace(point=None), owners[batch])
            lo, hi = (subproblems.lo, subproblems.hi) if len(subproblems.bound) == 1 else (own.lo, own.hi)
            if self.assume:
                seed = seeds[batch].toarray().T
                spans = (np.abs(seed) * (hi - lo) / system.neurons.radius).sum(0)
                t = 4 * np.clip(-own.bound, 1e-4, 1) / np.maximum(spans, 1e-6)
                duals = own.duals._replace(log_t=np.log(t, dtype=np.float32)[None])
                bounds.append(self.solver.solve(Question(self.goals, lo, hi, seed), duals, steps, 0.25).bound)
            else:
                forms = Forms(0 * system.neurons.center, system.rows, system.neurons.error)
                bounds.append(least(self.solver, forms, seeds[batch], steps, (lo, hi)))
        return np.concatenate(bounds)

    def tightened(self, subproblems: Subproblems, neurons: np.ndarray, owners: np.ndarray, steps: int) -> Subproblems:
        """With new bounds on each of `neurons`, in the subproblem that owns it."""
        count, system = len(neurons), self.solver.system
        entries = np.repeat([1.0, -1.0], count), np.tile(neurons, 2), np.arange(2 * count + 1)
        bounds = self.lowest(subproblems, np.tile(owners, 2), csr_array(entries, (2 * count, system.size)), steps)
        low, high = np.split(np.clip(bounds, -2, 2), 2)
        center, radius = system.neurons.center[neurons, 0], system.neurons.radius[neurons, 0]
        rounding = share(0) * (np.abs(center) + radius)
        lo, hi = subproblems.lo.copy(), subproblems.hi.copy()
        lo[neurons, owners] = np.maximum(lo[neurons, owners], center + radius * low - rounding)
        hi[neurons, owners] = np.minimum(hi[neurons, owners], center - radius * high + rounding)
        return subproblems._replace(lo=lo, hi=hi)
