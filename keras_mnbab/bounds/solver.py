"""A system's matrices on a device, and the calls that get questions about it answered there."""

from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import HOST, Budget, accelerator, arrays_of, map_arrays, side_by_side, take
from keras_mnbab.bounds.ascent import Effort, Margins, evaluate, single, solve
from keras_mnbab.bounds.backsubstitution import Duals, Generators, Matrices, Point, Problem
from keras_mnbab.bounds.matrices import Dense, Stack, Tiles, narrowed, neighbourhoods, tiled
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.statement import Goals, Question, Statement
from keras_mnbab.bounds.system import Constraints, System

SMALL = 150_000
"""Systems with fewer entries than this are quickest in NumPy, and need no tracing."""
BYTES_PER_ENTRY = 40
"""Signed and unsigned, in both precisions, with the copies on their way to the device."""


class Answer(NamedTuple):
    bound: np.ndarray  # [B], over t; never NaN
    xi: np.ndarray  # [N, B]
    duals: Duals
    point: Point


class Solver:
    def __init__(self, system: System, box_cuts: bool, budget: Budget):
        self.system, self.box_cuts, self.budget = system, box_cuts, budget
        self.statement = Statement(system, box_cuts)
        self._device = HOST if system.size * system.width < SMALL else accelerator()
        signed = _generators(system, 1 if self._device is HOST else system.depth, budget)
        self.work = sum(array.size for array in arrays_of(signed))
        self.chunk = _chunk(system, self.work, budget)
        sizes = [span.stop - span.start for span in system.spans] + [0] * (len(signed.m) - len(system.blocks))
        center = np.where(system.is_relu, system.neurons.center / system.neurons.radius, 0)
        vectors = tuple(map(np.int32, sizes)), center, 1 / (1 + center), 1 / (1 - center)
        xp = self._device.xp
        self._shared: list[tuple[Any, ...]] = []
        for own, *rest in self._both((signed, *vectors)):
            unsigned = Generators(own.a.absolute(xp), tuple(m.absolute(xp) for m in own.m)) if box_cuts else None
            self._shared.append((own, unsigned, *rest))
        self._carry(Constraints())

    def constrained(self, constraints: Constraints) -> Self:
        """The same system, with these multi-neuron constraints."""
        other = copy(self)
        other._carry(constraints)
        return other

    def _both(self, exact: tuple[Any, ...]) -> tuple[tuple[Any, ...], ...]:
        exact = self._device.put(exact)
        return single(self._device.xp, exact), exact

    def _carry(self, constraints: Constraints) -> None:
        self.constraints, (members, on_z, on_eta, limits), system = constraints, constraints, self.system
        entries = np.c_[on_z, on_eta].ravel(), np.c_[members, members + system.size].ravel()
        rows = csr_array((*entries, np.arange(len(limits) + 1) * 6), (len(limits), 2 * system.size))
        own = self._both((tiled(rows, neighbourhoods(members, 32)), limits[:, None]))
        self._matrices = tuple(Matrices(*shared, *part) for shared, part in zip(self._shared, own, strict=True))
        rounding, neurons = np.float64(share(system.width + len(limits))), system.neurons
        on_gamma = rounding * np.abs(np.c_[on_z, on_eta, limits]).sum(1, keepdims=True)
        on_mu = 8 * rounding * neurons.extent / neurons.half
        self._margins = self._device.put(Margins(rounding, rounding + neurons.error, on_mu, on_gamma))

    def ask(self, goals: Goals) -> Question:
        """About the whole box."""
        neurons = self.system.neurons
        return Question(goals, neurons.lo, neurons.hi, np.zeros_like(neurons.lo))

    def first_duals(self, count: int) -> Duals:
        system, ones = self.system, np.ones((1, count), np.float32)
        below = np.where(system.is_relu, system.neurons.slope, 0.5).astype(np.float32) * ones
        above = np.where(system.is_relu, 0.7 * self.box_cuts, 0.5).astype(np.float32) * ones
        tilt = 0 * below if self.box_cuts else None
        gamma = np.zeros((len(self.constraints.limits), count), np.float32)
        return Duals(below, above, 0 * below, tilt, tilt, gamma, 0 * ones, None)

    def problem(self, question: Question, duals: Duals) -> Problem:
        return self.statement.problem(question, duals, self.constraints)

    def solve(self, question: Question, duals: Duals, steps: int, rate: float) -> Answer:
        """Improve `duals` for so many steps, and evaluate them. If memory runs out, fewer go in each call."""
        at_root = all(map(np.array_equal, question[1:3], (self.system.neurons.lo, self.system.neurons.hi)))
        beta_rate = 0.2 if at_root else 1  # without splits, every beta stays small
        effort = Effort(*map(np.float32, (steps, rate, beta_rate)))
        while True:
            try:
                return self._solve(question, duals, effort)
            except MemoryError:
                if self.chunk <= 2:
                    raise
                self.chunk //= 2

    def _solve(self, question: Question, duals: Duals, effort: Effort) -> Answer:
        count = duals.log_t.shape[1]
        calls = -(-count // self.chunk)

        def chunk(i: int) -> tuple[Problem, Duals]:
            columns = slice(i * count // calls, (i + 1) * count // calls)
            asked = map_arrays(lambda x: x if x.shape[-1] == 1 else x[:, columns], question)
            if duals.weights is not None:
                asked = asked._replace(goals=question.goals)
            return self.problem(asked, duals), take(duals, columns)

        answers = []
        for _, (problem, start) in zip(range(calls), self._device.feed(chunk, calls), strict=True):
            self.budget.check()
            answers.append(self._device.run(solve, self._matrices, self._margins, problem, start, effort))
        bound, xi, found, point = side_by_side(self._device.get(tuple(answers)))
        return Answer(np.where(np.isfinite(bound[0]), bound[0], -np.inf), xi, found, point)

    def check(self, question: Question, duals: Duals) -> float:
        """The bound that float64 `duals` prove for one problem."""
        bound, _ = self._device.run(evaluate, self._matrices[1], self._margins, self.problem(question, duals), duals)
        value = float(self._device.get(bound)[0, 0])
        return value if np.isfinite(value) else -np.inf


def _chunk(system: System, work: int, budget: Budget) -> int:
    """Problems to a call: enough for fast matrix products, few enough to stay in cache, and soon over."""
    cached = np.clip(2**19 // (system.width + 4 * system.size + 1), 32, 1024)
    return int(max(2, min(cached, 2**29 / (work + 1), budget.part / (800 * system.width + 1))))


def _generators(system: System, depth: int, budget: Budget) -> Generators:
    """Dense matrices, unless they would be large and mostly zero. Empty layers fill them up to `depth`."""
    n, blocks = system.inputs, list(zip(system.blocks, system.spans, strict=True))
    padding = max(depth, len(blocks), 1) - len(blocks)
    dense = sum((span.stop - span.start) * (n + span.start) for _, span in blocks)
    if dense <= max(2**21, 8 * sum(block.rows.nnz for block in system.blocks)):
        budget.need(BYTES_PER_ENTRY * dense)
        a, m = np.zeros((system.size, n)), []
        for block, span in blocks:
            rows = narrowed(block.rows, np.arange(n + span.start)).toarray()
            a[span] = rows[:, :n]
            m.append(Dense(np.ascontiguousarray(rows[:, n:])))
        return Generators(Dense(a), (*m, *[Dense(np.zeros((0, system.size)))] * padding))
    parts: list[tuple[Tiles, Tiles]] = []
    entries = 0
    for block, span in blocks:
        budget.check()
        budget.need(BYTES_PER_ENTRY * (entries + 2 * block.rows.nnz))
        groups = neighbourhoods(block.neurons.positions, 48)
        parts.append((tiled(block.rows[:, :n], groups), tiled(block.rows[:, n : n + span.start], groups)))
        entries += sum(part.values.size for part in parts[-1])
    budget.need(BYTES_PER_ENTRY * entries)
    none = [np.zeros(0, int)]
    parts += [(tiled(csr_array((0, n)), none), tiled(csr_array((0, system.size)), none))] * padding
    on_xi, on_eta = zip(*parts, strict=True)
    return Generators(Stack(on_xi), on_eta)
