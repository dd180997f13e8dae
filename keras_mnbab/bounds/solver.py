"""A system on a device: states questions about it in the bound routine's terms, and gets them answered."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import HOST, NUMPY, Clock, accelerator, map_arrays
from keras_mnbab.bounds.ascent import Effort, Margins, evaluate, single, solve
from keras_mnbab.bounds.backsubstitution import Duals, Generators, Lines, Matrices, Point, Problem
from keras_mnbab.bounds.matrices import Dense, Stack, Tiles, narrowed, neighbourhoods, tiled
from keras_mnbab.bounds.relaxations import Line, band, bent, chord_slope, relax
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.system import Constraints, Forms, System

DENSE = 8
TILE = 48
SMALL = 150_000
"""Systems with fewer entries than this are quickest in NumPy, and need no tracing."""


class Goals(NamedTuple):
    """Objectives `constant + coefficients . generators`, one to a column."""

    constant: np.ndarray  # [1, B]
    coefficients: np.ndarray  # [N + U, B]


def goals_of(forms: Forms, weights: csr_array | np.ndarray, width: int) -> tuple[Goals, np.ndarray]:
    """Goals that are at most `weights @ forms`, each divided by its radius; and those radii `[B]`."""
    rows = narrowed(forms.rows, np.arange(width)).toarray()
    coefficients, sizes = weights @ rows, np.abs(forms.center) + np.abs(rows).sum(1, keepdims=True)
    constant = weights @ forms.center - abs(weights) @ (forms.error + share(len(rows)) * sizes)
    radii = np.abs(coefficients).sum(1)
    radii[radii == 0] = 1
    return Goals(constant.T / radii, np.ascontiguousarray(coefficients.T) / radii), radii


class Question(NamedTuple):
    """How low can the goal, plus `t` times `seed . z`, go while the neurons' inputs lie within `lo` and `hi`?"""

    goals: Goals
    lo: np.ndarray  # [U, B] or [U, 1]
    hi: np.ndarray
    seed: np.ndarray


class Answer(NamedTuple):
    bound: np.ndarray  # [B], over t; never NaN
    xi: np.ndarray  # [N, B]
    duals: Duals
    point: Point


def columns(record: tuple, index: np.ndarray | slice) -> tuple:
    """Some of a record's problems. A single column stands for all of them."""
    return map_arrays(lambda x: x if x.shape[-1] == 1 else x[..., index], record)


def side_by_side(records: list) -> tuple:
    return records[0] if len(records) == 1 else map_arrays(lambda *x: np.concatenate(x, axis=-1), *records)


class Solver:
    def __init__(self, system: System, box_cuts: bool, clock: Clock):
        self.system, self.box_cuts, self.clock = system, box_cuts, clock
        neurons, self.width = system.neurons, system.inputs + system.size
        self.is_relu = system.each([block.function == "relu" for block in system.blocks]).astype(bool)[:, None]
        self._device = HOST if system.size * self.width < SMALL else accelerator()
        signed = _generators(system, 0 if self._device is HOST else system.depth)
        self.work = sum(m.values.size for m in (*getattr(signed.a, "parts", [signed.a]), *signed.m))
        unsigned = Generators(signed.a.absolute(NUMPY), tuple(m.absolute(NUMPY) for m in signed.m))
        sizes = [span.stop - span.start for span in system.spans] + [0] * (len(signed.m) - len(system.blocks))
        center = np.where(self.is_relu, neurons.center / neurons.radius, 0)
        exact = Matrices(
            signed,
            unsigned if box_cuts else None,
            tuple(map(np.int32, sizes)),
            center,
            1 / (1 + center),
            1 / (1 - center),
            None,
            None,
        )
        self._matrices = self._device.put((single(NUMPY, exact), exact))
        root = np.arange(system.size), neurons.lo[:, 0], neurons.hi[:, 0]
        self._root_lines, self._root_heights = self._lines(*root), self._heights(*root)
        self._constrain()

    def constrained(self, constraints: Constraints) -> Self:
        """The same system, with these constraints in place of its own."""
        other = copy(self)
        other.system = replace(self.system, constraints=constraints)
        other._constrain()
        return other

    def _constrain(self) -> None:
        neurons, (members, on_z, on_eta, limits) = self.system.neurons, self.system.constraints
        entries = np.c_[on_z, on_eta].ravel(), np.c_[members, members + self.system.size].ravel()
        rows = csr_array((*entries, np.arange(len(limits) + 1) * 6), (len(limits), 2 * self.system.size))
        exact = tiled(rows, neighbourhoods(members, 32)), limits[:, None]
        self._matrices = tuple(
            matrices._replace(rows=part[0], limits=part[1])
            for matrices, part in zip(self._matrices, self._device.put((single(NUMPY, exact), exact)), strict=True)
        )
        self.share = share(self.width + len(limits))
        on_gamma = self.share * np.abs(np.c_[on_z, on_eta, limits]).sum(1, keepdims=True)
        on_mu = 8 * self.share * neurons.extent / neurons.half
        self._margins = self._device.put(Margins(np.float64(self.share), self.share + neurons.error, on_mu, on_gamma))

    def ask(self, goals: Goals) -> Question:
        neurons = self.system.neurons
        return Question(goals, neurons.lo, neurons.hi, np.zeros_like(neurons.lo))

    def first_duals(self, count: int) -> Duals:
        system, ones = self.system, np.ones((1, count), np.float32)
        below = np.where(self.is_relu, system.neurons.slope, 0.5).astype(np.float32) * ones
        above = np.where(self.is_relu, 0.7 * self.box_cuts, 0.5).astype(np.float32) * ones
        tilt = 0 * below if self.box_cuts else None
        gamma = np.zeros((len(system.constraints.limits), count), np.float32)
        return Duals(below, above, 0 * below, tilt, tilt, gamma, 0 * ones, None)

    def solve(self, question: Question, duals: Duals, steps: int, rate: float) -> Answer:
        """Improve `duals` for so many steps, and evaluate them."""
        count, effort, answers = duals.log_t.shape[1], Effort(np.float32(steps), np.float32(rate)), []
        chunks = -(-count // self.chunk)
        for i in range(chunks):
            self.clock.check()
            chunk = slice(i * count // chunks, (i + 1) * count // chunks)
            asked = columns(question, chunk)
            if duals.weights is not None:
                asked = asked._replace(goals=question.goals)
            arguments = self._matrices, self._margins, self.pose(asked, duals), columns(duals, chunk)
            answers.append(self._device.get(self._device.run(solve, *arguments, effort)))
        bound, *rest = side_by_side(answers)
        return Answer(np.where(np.isfinite(bound[0]), bound[0], -np.inf), *rest)

    def check(self, question: Question, duals: Duals) -> float:
        """The bound that float64 `duals` prove for one problem with several rows."""
        bound, _ = self._device.run(evaluate, self._matrices[1], self._margins, self.pose(question, duals), duals)
        return float(np.nan_to_num(self._device.get(bound)[0, 0], nan=-np.inf))

    @property
    def chunk(self) -> int:
        """Problems to a call: enough for fast matrix products, and few enough to stay in cache."""
        return int(np.clip(2**19 // (self.width + 4 * self.system.size + 1), 32, 1024))

    def pose(self, question: Question, duals: Duals) -> Problem:
        (constant, coefficients), lo, hi, seed = question
        neurons = self.system.neurons
        on_xi, on_eta = np.split(coefficients, [self.system.inputs])
        constant = constant - self.share * (np.abs(constant) + np.abs(coefficients).sum(0))
        lines = self._at(self._root_lines, self._lines, lo, hi)
        z_lo, z_hi = ((side - neurons.center) / neurons.radius for side in (lo, hi))
        price, gamma_price = self.prices(question.goals, duals)
        below, above = Lines(*lines[:4]), Lines(*lines[4:8])
        return Problem(constant, on_xi, on_eta, seed, z_lo, z_hi, price, gamma_price, below, above, lines[8])

    def heights(self, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
        """How thick each neuron's relaxation is, in units of its `eta`."""
        return self._at(self._root_heights, self._heights, lo, hi)[0]

    def _at(self, root: np.ndarray, compute: Callable[..., np.ndarray], lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
        """`compute` as `[fields, U, B]`, called only for the neurons whose bounds are not the root's."""
        index, problem = np.nonzero((lo != self.system.neurons.lo) | (hi != self.system.neurons.hi))
        if not len(index):
            return root[..., None]
        fields = np.repeat(root[..., None], lo.shape[1], axis=-1)
        fields[:, index, problem] = compute(index, lo[index, problem], hi[index, problem])
        return fields

    def _by_function(self, index: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        functions = [block.function for block in self.system.blocks]
        for function in dict.fromkeys(functions):
            yield function, self.system.each([other == function for other in functions])[index]

    def _heights(self, index: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
        heights = np.zeros((1, len(index)))
        for function, own in self._by_function(index):
            low, high = band(function, chord_slope(function, lo[own], hi[own]), lo[own], hi[own])
            heights[0, own] = (high - low) / self.system.neurons.half[index[own], 0]
        return heights

    def prices(self, goals: Goals, duals: Duals) -> tuple[np.ndarray, np.ndarray]:
        """The units of `beta` and `gamma`: a typical coefficient on each neuron's `z`, and on each constraint."""
        neurons, on_eta = self.system.neurons, np.abs(goals.coefficients[self.system.inputs :])
        if duals.weights is not None:
            on_eta = on_eta.mean(1, keepdims=True)
        price = on_eta * np.where(self.is_relu, neurons.radius / neurons.half, 4) / 2 + 1e-9
        for span in self.system.spans:
            price[span] += price[span].mean(0)
        return price, 0.3 * (price * (neurons.hi - neurons.lo) / neurons.radius)[self.system.constraints.members].mean(1)

    def _lines(self, index: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
        """The fields of `Problem.below`, `Problem.above` and `Problem.gain` for some neurons, as nine rows."""
        lines = np.zeros((9, len(index)))
        for function, own in self._by_function(index):
            center, radius, _, slope, middle, half = (x[index[own], 0] for x in self.system.neurons[:6])
            below, above = relax(function, lo[own], hi[own])
            cuts = bent("relu", lo[own], hi[own]) & (self.box_cuts and function == "relu")
            level = (radius + center) / (2 * radius)
            untilted = Line(level, level * (radius - center))
            above = above[0], Line(*(np.where(cuts, x, y) for x, y in zip(untilted, above[1], strict=True)))
            a, b, c, d = (
                np.array([(x - slope) * radius, (x - slope) * center + y - middle]) / half for x, y in (*below, *above)
            )
            lines[:, own] = *a, *(b - a), *c, *(d - c), cuts * radius / half
        return lines


def _generators(system: System, depth: int) -> Generators:
    """Dense matrices, unless they would be large and mostly zero."""
    n, blocks = system.inputs, list(zip(system.blocks, system.spans, strict=True))
    padding = max(depth, len(blocks), 1) - len(blocks)
    dense = sum((span.stop - span.start) * (n + span.start) for _, span in blocks)
    if dense <= max(2**21, DENSE * sum(block.rows.nnz for block in system.blocks)):
        a, m = np.zeros((system.size, n)), []
        for block, span in blocks:
            rows = narrowed(block.rows, np.arange(n + span.start)).toarray()
            a[span] = rows[:, :n]
            m.append(Dense(np.ascontiguousarray(rows[:, n:])))
        return Generators(Dense(a), (*m, *[Dense(np.zeros((0, system.size)))] * padding))
    parts: list[tuple[Tiles, Tiles]] = []
    for block, span in blocks:
        groups = neighbourhoods(block.neurons.positions, TILE)
        parts.append((tiled(block.rows[:, :n], groups), tiled(block.rows[:, n : n + span.start], groups)))
    none = [np.zeros(0, int)]
    parts += [(tiled(csr_array((0, n)), none), tiled(csr_array((0, system.size)), none))] * padding
    on_xi, on_eta = zip(*parts, strict=True)
    return Generators(Stack(on_xi), on_eta)
