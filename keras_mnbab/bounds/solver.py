"""A system's matrices on a device, and the calls that get questions about it answered there."""

from collections.abc import Callable
from copy import copy
from typing import Literal, NamedTuple, Self

import numpy as np

from keras_mnbab.backend import HOST, Budget, Device, device_for, in_lanes, lanes, map_arrays, side_by_side, take
from keras_mnbab.backend.records import T
from keras_mnbab.bounds.ascent import Effort, ascend
from keras_mnbab.bounds.backsubstitution import Duals, Generators, Matrices, Point, Problem
from keras_mnbab.bounds.evidence import duals_of, evaluate, evidence_of, margins_of
from keras_mnbab.bounds.matrices import single
from keras_mnbab.bounds.placement import Placement
from keras_mnbab.bounds.statement import Goals, Question, Statement
from keras_mnbab.bounds.system import Constraints, System

SMALL = 150_000
"""Systems with fewer entries than this are quickest as plain dense matrices, in NumPy and in one thread."""
PACE = 1e10
"""About how many entries of the matrices a core can take through one step for one problem, in a second."""

Use = Literal["short work", "long work", "checking"]


class Answer(NamedTuple):
    bound: np.ndarray  # [B], over t; never NaN
    evidence: Duals  # what proves it
    xi: np.ndarray  # [N, B]
    duals: Duals  # to go on from
    point: Point


class Solver:
    """Its `use` decides the device. One for checking runs in NumPy, and cannot search."""

    def __init__(self, system: System, box_cuts: bool, budget: Budget, use: Use = "short work"):
        self.system, self.box_cuts, self.budget = system, box_cuts, budget
        self.statement = Statement(system, box_cuts)
        self._is_small = system.size * system.width <= SMALL
        self.device = HOST if use == "checking" or self._is_small else device_for(use == "long work")
        self.placement = Placement(system, self.device, in_strips=not self._is_small)
        matrices = self.placement.matrices(box_cuts, budget)
        self.work = sum(matrix.values.size for matrix in (matrices.signed.a, *matrices.signed.m))
        self.chunk = _chunk(system, self.work, budget, self.device)
        self.exact = self.device.exact.put(matrices)
        self.rough = None if use == "checking" else _rough(matrices, self.device)
        self._carry(Constraints())

    def constrained(self, constraints: Constraints) -> Self:
        """The same system, with these multi-neuron constraints."""
        other = copy(self)
        other._carry(constraints)
        return other

    def for_long_work(self) -> "Solver":
        """The same, on a device that takes a while to get ready."""
        if self._is_small or device_for(long_work=True) is self.device:
            return self
        return Solver(self.system, self.box_cuts, self.budget, "long work").constrained(self.constraints)

    def _carry(self, constraints: Constraints) -> None:
        self.constraints, exact = constraints, self.device.exact
        own = self.placement.constraints(constraints)
        self.exact = Matrices(*self.exact[:-2], *exact.put(own))
        self.rough = self.rough and Matrices(*self.rough[:-2], *self.device.put(single(own)))
        self.margins = exact.put(self.placement.pad(margins_of(self.system, constraints)))

    def ask(self, goals: Goals) -> Question:
        """About the whole box."""
        neurons = self.system.neurons
        return Question(goals, neurons.lo, neurons.hi, np.zeros_like(neurons.lo))

    def first_duals(self, count: int) -> Duals:
        """Plain ones."""
        system, ones = self.system, np.ones((1, count), np.float32)
        below = np.where(system.is_relu, system.neurons.slope, 0.5).astype(np.float32) * ones
        above = np.where(system.is_relu, 0.7 * self.box_cuts, 0.5).astype(np.float32) * ones
        tilt = 0 * below if self.box_cuts else None
        return Duals(below, above, tilt, tilt)

    def widened(self, plain: Duals) -> Duals:
        """With the duals for splits, constraints and a seed as well, all at zero."""
        heights = self.system.size, len(self.constraints.limits), 1
        return Duals(*plain[:4], *(np.zeros((height, plain.below.shape[1]), np.float32) for height in heights))

    def problem(self, question: Question, duals: Duals) -> Problem:
        return self.statement.problem(question, duals, self.constraints)

    def solve(self, question: Question, duals: Duals, steps: int, rate: float) -> Answer:
        """Improve `duals` for so many steps, and evaluate them."""
        at_root = all(map(np.array_equal, question[1:3], (self.system.neurons.lo, self.system.neurons.hi)))
        if self.device.is_cpu:  # a call cannot be interrupted, so it must not run far past the deadline
            each = self.work * (min(duals.below.shape[1], self.chunk) + 24) / PACE
            steps = int(np.clip((self.budget.left + 0.2) / (each + 1e-9), 1, steps))
        effort = Effort(*map(np.float32, (steps, rate, 0.2 if at_root else 1)))  # without splits, every beta is small

        def chunk(columns: slice) -> Answer:
            start = take(duals, columns)
            problem, padded = self.padded(_some(question, duals, columns), start)
            found, point = self.device.get(self.device.run(ascend, self.rough, single(problem), padded, effort))
            sizes = len(self.constraints.limits), start.below.shape[1]
            found, point = self.placement.unpad(found, *sizes), self.placement.unpad(point, *sizes)
            bound, w = self._evaluate(problem, evidence := evidence_of(found))
            return Answer(bound, evidence, -w, found, point)

        return self.in_chunks(chunk, duals.below.shape[1])

    def check(self, question: Question, evidence: Duals) -> np.ndarray:
        """The bounds `[B]` that the evidence proves."""

        def chunk(columns: slice) -> np.ndarray:
            own = take(evidence, columns)
            return self._evaluate(self.padded(_some(question, evidence, columns), own)[0], own)[0]

        return self.in_chunks(chunk, evidence.below.shape[1])

    def in_chunks(self, work: Callable[[slice], T], count: int) -> T:
        """`work` for each run of so many columns, side by side. If memory runs out, the runs get shorter."""

        def checked(columns: slice) -> T:
            self.budget.check()
            return work(columns)

        while True:
            runs = -(-count // self.chunk)
            if not self._is_small and self.device.is_cpu and count >= 8 * lanes():
                runs += -runs % lanes()
            try:
                slices = [slice(i * count // runs, (i + 1) * count // runs) for i in range(runs)]
                return side_by_side(in_lanes(checked, slices, not self._is_small))
            except MemoryError:
                if self.chunk <= 2:
                    raise
                self.chunk //= 2

    def padded(self, question: Question, duals: Duals) -> tuple[Problem, Duals]:
        placement, problem, columns = self.placement, self.problem(question, duals), self._columns(duals)
        padded = placement.pad(problem, columns)
        if duals.weights is not None:  # the goal's columns are then rows, not problems
            padded = Problem(*take(padded[:3], slice(len(duals.weights))), *padded[3:])
        return padded, placement.pad(duals, columns)

    def _columns(self, duals: Duals) -> int:
        return self.device.rounded(duals.below.shape[1])

    def _evaluate(self, problem: Problem, evidence: Duals) -> tuple[np.ndarray, np.ndarray]:
        exact, count = self.device.exact, evidence.below.shape[1]
        duals = self.placement.pad(duals_of(evidence), self._columns(evidence))
        bound, w = exact.get(exact.run(evaluate, self.exact, self.margins, problem, duals))
        assert bound.dtype == w.dtype == np.float64
        return np.where(np.isfinite(bound), bound, -np.inf)[0, :count], w[: self.system.inputs, :count]


def _rough(matrices: Matrices, device: Device) -> Matrices:
    def put(generators: Generators) -> Generators:
        a, *m = (matrix._replace(values=device.put_rough(matrix.values)) for matrix in (generators.a, *generators.m))
        return Generators(a, tuple(m))

    return device.put(
        Matrices(put(matrices.signed), matrices.unsigned and put(matrices.unsigned), *single(matrices[2:]))
    )


def _some(question: Question, duals: Duals, columns: slice) -> Question:
    some = map_arrays(lambda x: x if x.shape[-1] == 1 else x[:, columns], question)
    return some if duals.weights is None else some._replace(goals=question.goals)


def _chunk(system: System, work: int, budget: Budget, device: Device) -> int:
    """Problems to a call: enough for fast matrix products, few enough to stay in cache, and soon over."""
    scale = 1 if device.is_cpu else 32
    cached = scale * np.clip(2**20 // (system.width + 4 * system.size + 1), 32, 1024)
    return int(max(2, min(cached, scale * 2**29 / (work + 1), budget.part / (800 * system.width + 1))))
