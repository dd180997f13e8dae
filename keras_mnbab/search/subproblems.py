"""One case on one condensed system, and what can be done for its subproblems: bound, tighten and split them."""

from typing import NamedTuple

import numpy as np

from keras_mnbab.backend import arrays_of, take
from keras_mnbab.bounds.backsubstitution import Duals, Point
from keras_mnbab.bounds.condense import Condensed
from keras_mnbab.bounds.refine import least, signed_units
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.statement import Question
from keras_mnbab.search.goals import CaseGoals, halves
from keras_mnbab.search.inquiry import Inquiry
from keras_mnbab.search.steps import Closing, Root, Splitting, Step, Tightening, TreeStep

NEURON_STEPS = 6


class Subproblems(NamedTuple):
    """One to a column. A split is just a neuron's `lo` or `hi` set to the point of the split."""

    lo: np.ndarray  # [U, B]
    hi: np.ndarray
    duals: Duals
    bound: np.ndarray  # [B]
    number: np.ndarray  # [B]: as the proof's steps know it
    point: Point | None = None


class Prover(CaseGoals):
    """Its steps join the inquiry's proof only if they settle the case."""

    def __init__(self, inquiry: Inquiry, case: int, condensed: Condensed, solver: Solver, tighten: bool):
        super().__init__(inquiry, case, condensed)
        self.solver, self._assume = solver, tighten
        self._steps: list[Step] = [Root(case)]
        self._recorded, self._numbered = 0, 1

    def record(self, step: TreeStep) -> None:
        if self.inquiry.proof is not None:
            self._recorded += sum(np.asarray(array).nbytes for array in arrays_of(step))
            self.solver.budget.need(self._recorded)
            self._steps.append(step)

    def report(self, least: float, whole_box: bool = False) -> None:
        super().report(least, whole_box)
        if least > self.enough:
            self.inquiry.record(*self._steps)
            self._steps = []

    def root(self, plain: Duals) -> Subproblems:
        neurons, count = self.solver.system.neurons, len(self._rows)
        weights = np.full((count, 1), 1 / count, np.float32) if count > 1 else None
        duals = self.solver.widened(plain)._replace(weights=weights)
        return Subproblems(neurons.lo, neurons.hi, duals, np.array([-np.inf]), np.array([0]))

    def question(self, subproblems: Subproblems) -> Question:
        return self.within((subproblems.lo, subproblems.hi))

    def bounded(self, subproblems: Subproblems, steps: int, rate: float) -> Subproblems:
        """Open subproblems, with better duals and bounds. The worst relaxed minimisers are tried as counterexamples."""
        bound, evidence, xi, duals, point = self.solver.solve(
            self.question(subproblems), subproblems.duals, steps, rate
        )
        if duals.weights is not None:  # they sum to 1 only up to float32
            total = duals.weights.sum(0, dtype=float)
            bound = bound / total - share(len(duals.weights)) * np.abs(bound)
        bound = np.where((subproblems.lo > subproblems.hi).any(0), np.inf, np.fmax(bound, subproblems.bound))
        if self.inquiry.proof is not None and (closed := bound > self.enough).any():
            self.record(Closing(subproblems.number[closed], take(evidence, closed)))
        worst = np.argsort(bound)[:2]
        worst = xi[:, worst[bound[worst] <= self.enough]]
        if worst.size:
            self.inquiry.offer(self.condensed.inputs_at(np.c_[worst, np.sign(worst)]))
        return subproblems._replace(duals=duals, bound=bound, point=point)

    def split(self, parents: Subproblems, neurons: np.ndarray, at: np.ndarray) -> Subproblems:
        self.record(Splitting(parents.number, neurons, at))
        numbers = self._numbered + np.arange(2 * len(neurons))
        self._numbered += len(numbers)
        inherited = take((parents.duals, parents.bound), np.tile(np.arange(len(neurons)), 2))
        return Subproblems(*halves((parents.lo, parents.hi), neurons, at), *inherited, numbers)

    def tightened(self, subproblems: Subproblems, neurons: np.ndarray, owners: np.ndarray) -> Subproblems:
        """With new bounds on each of `neurons`, in the subproblem that owns it."""
        solver, system, bounds = self.solver, self.solver.system, (subproblems.lo, subproblems.hi)
        seeds, each = signed_units(np.r_[neurons, neurons + system.size], system.size), np.tile(owners, 2)

        def chunk(columns: slice) -> tuple[np.ndarray, Duals]:
            duals, bound = take((subproblems.duals, subproblems.bound), each[columns])
            lo, hi = bounds if len(subproblems.bound) == 1 else take(bounds, each[columns])
            seed = seeds[columns].T.toarray(order="C")
            spans = (np.abs(seed) * (hi - lo) / system.neurons.radius).sum(0)
            t = 4 * np.clip(-bound, 1e-4, 1) / np.maximum(spans, 1e-6)
            duals = duals._replace(log_t=np.log(t, dtype=np.float32)[None])
            return solver.solve(self.within((lo, hi), seed), duals, NEURON_STEPS, 0.25)[:2]

        if self._assume:
            lowest, evidence = solver.in_chunks(chunk, len(each))
        else:
            lowest, evidence = least(solver, system.forms, seeds, NEURON_STEPS, take(bounds, each))
        self.record(Tightening(self._assume, subproblems.number[owners], neurons, evidence))
        lo, hi = self.narrowed(bounds, neurons, owners, lowest)
        return subproblems._replace(lo=lo, hi=hi)
