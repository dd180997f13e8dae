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
        bound = np.where((subproblems.lo > subproblems.hi).any(0), np.inf, bound)
        bound = self.improved(subproblems.bound, bound, duals.weights)
        self.record_closed(subproblems.number, bound, evidence)
        worst = np.argsort(bound)[:2]
        self.offer(xi[:, worst[bound[worst] <= self.enough]])
        return subproblems._replace(duals=duals, bound=bound, point=point)

    def improved(self, before: np.ndarray, bound: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """The better of the old bounds and the new, whose `weights` sum to 1 only up to float32."""
        if weights is not None:
            bound = bound / weights.sum(0, dtype=float) * (1 - share(len(weights)) * np.sign(bound))
        return np.fmax(bound, before)

    def record_closed(self, numbers: np.ndarray, bound: np.ndarray, evidence: Duals | None) -> None:
        if self.inquiry.proof is not None and evidence and (closed := bound > self.enough).any():
            self.record(Closing(numbers[closed], take(evidence, closed)))

    def offer(self, xi: np.ndarray) -> None:
        if xi.size:
            self.inquiry.offer(self.condensed.inputs_at(np.c_[xi, np.sign(xi)]))

    def next_numbers(self, count: int) -> np.ndarray:
        """Those that the halves of the next splits get."""
        return np.arange(self._numbered, self._numbered + count)

    def record_splits(self, numbers: np.ndarray, neurons: np.ndarray, at: np.ndarray) -> None:
        self.record(Splitting(numbers, neurons, at))
        self._numbered += 2 * len(numbers)

    def split(self, parents: Subproblems, neurons: np.ndarray, at: np.ndarray) -> Subproblems:
        numbers = self.next_numbers(2 * len(neurons))
        self.record_splits(parents.number, neurons, at)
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
