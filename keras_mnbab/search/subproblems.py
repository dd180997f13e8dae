"""One case on one condensed system, and what can be done for its subproblems: bound them and tighten them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import take
from keras_mnbab.bounds.backsubstitution import Duals, Point
from keras_mnbab.bounds.condense import Condensed
from keras_mnbab.bounds.refine import least
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.statement import Question, goals_of
from keras_mnbab.search.inquiry import Inquiry

NEURON_STEPS = 6


class Subproblems(NamedTuple):
    """One to a column. A split is just a neuron's `lo` or `hi` set to the point of the split."""

    lo: np.ndarray  # [U, B]
    hi: np.ndarray
    duals: Duals
    bound: np.ndarray  # [B]
    point: Point | None = None


class Prover:
    """Its goals are the case's rows less their levels, scaled. It looks only where none of them is positive."""

    def __init__(self, inquiry: Inquiry, case: int, condensed: Condensed, solver: Solver, tighten: bool):
        self.inquiry, self.case, self.condensed, self.solver, self._assume = inquiry, case, condensed, solver, tighten
        self._rows = np.unique(inquiry.members[case])
        self._levels = inquiry.levels()[self._rows, 0]
        goals, self._radii = goals_of(condensed.outputs, inquiry.rows[self._rows], solver.system.width)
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
        if worst.size:
            self.inquiry.offer(self.condensed.inputs_at(np.c_[worst, np.sign(worst)]))
        return subproblems._replace(duals=duals, bound=bound, point=point)

    def _lowest(self, subproblems: Subproblems, owners: np.ndarray, seeds: csr_array) -> np.ndarray:
        """Lower bounds on each row of `seeds @ z`, in the subproblem that owns it.

        With tightening, they hold only where the goal is not positive: if `goal + t seed . z >= b`, then there
        `seed . z >= b / t`.
        """
        system, bounds = self.solver.system, []
        for start in range(0, len(owners), 4 * self.solver.chunk):
            batch = slice(start, start + 4 * self.solver.chunk)
            own = take(subproblems._replace(point=None), owners[batch])
            lo, hi = (subproblems.lo, subproblems.hi) if len(subproblems.bound) == 1 else (own.lo, own.hi)
            if self._assume:
                seed = seeds[batch].toarray().T
                spans = (np.abs(seed) * (hi - lo) / system.neurons.radius).sum(0)
                t = 4 * np.clip(-own.bound, 1e-4, 1) / np.maximum(spans, 1e-6)
                duals = own.duals._replace(log_t=np.log(t, dtype=np.float32)[None])
                bounds.append(self.solver.solve(Question(self.goals, lo, hi, seed), duals, NEURON_STEPS, 0.25).bound)
            else:
                bounds.append(least(self.solver, system.forms, seeds[batch], NEURON_STEPS, (own.lo, own.hi)))
        return np.concatenate(bounds)

    def tightened(self, subproblems: Subproblems, neurons: np.ndarray, owners: np.ndarray) -> Subproblems:
        """With new bounds on each of `neurons`, in the subproblem that owns it."""
        count, system = len(neurons), self.solver.system
        entries = np.repeat([1.0, -1.0], count), np.tile(neurons, 2), np.arange(2 * count + 1)
        bounds = self._lowest(subproblems, np.tile(owners, 2), csr_array(entries, (2 * count, system.size)))
        low, high = np.split(np.clip(bounds, -2, 2), 2)
        center, radius = system.neurons.center[neurons, 0], system.neurons.radius[neurons, 0]
        rounding = share(0) * (np.abs(center) + radius)
        lo, hi = subproblems.lo.copy(), subproblems.hi.copy()
        lo[neurons, owners] = np.maximum(lo[neurons, owners], center + radius * low - rounding)
        hi[neurons, owners] = np.minimum(hi[neurons, owners], center - radius * high + rounding)
        return subproblems._replace(lo=lo, hi=hi)
