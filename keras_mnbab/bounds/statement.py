"""States questions about a system in the bound routine's terms. All of this is in float64."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import NUMPY, Array, Ops, arrays_of
from keras_mnbab.bounds.backsubstitution import Duals, Lines, Problem
from keras_mnbab.bounds.matrices import narrowed
from keras_mnbab.bounds.relaxations import Line, band, bent, chord_slope, relax
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.system import Constraints, Forms, Neurons, System


class Goals(NamedTuple):
    """Objectives `constant + coefficients . generators`, one to a column."""

    constant: np.ndarray  # [1, B]
    coefficients: np.ndarray  # [N + U, B]


class Question(NamedTuple):
    """How low can the goal, plus `t` times `seed . z`, go while the neurons' inputs lie within `lo` and `hi`?"""

    goals: Goals
    lo: np.ndarray  # [U, B] or [U, 1], as are the rest
    hi: np.ndarray
    seed: np.ndarray


def goals_of(forms: Forms, weights: csr_array | np.ndarray, width: int) -> tuple[Goals, np.ndarray]:
    """Goals that are at most `weights @ forms`, each divided by its radius; and those radii `[B]`."""
    rows = narrowed(forms.rows, np.arange(width)).toarray()
    coefficients, sizes = weights @ rows, np.abs(forms.center) + np.abs(rows).sum(1, keepdims=True)
    constant = weights @ forms.center - abs(weights) @ (forms.error + share(len(rows)) * sizes)
    radii = np.abs(coefficients).sum(1)
    radii[radii == 0] = 1
    return Goals(constant.T / radii, np.divide(coefficients.T, radii, order="C")), radii


class Scales(NamedTuple):
    """The fields of `Neurons` that turn an input into `z`, and an output into `eta`."""

    center: Array
    radius: Array
    slope: Array
    middle: Array
    half: Array

    @staticmethod
    def of(neurons: Neurons) -> "Scales":
        return Scales._make(getattr(neurons, name) for name in Scales._fields)


def lines_of(
    xp: Ops, function: str, neurons: Scales, lo: Array, hi: Array, box_cuts: bool
) -> tuple[Lines, Lines, Array]:
    """`Problem.below`, `Problem.above` and `Problem.gain`, for neurons whose inputs lie within `lo` and `hi`."""
    (center, radius, slope, middle, half), (below, above) = neurons, relax(function, lo, hi, xp)
    gain = xp.zeros_like(lo)
    if box_cuts and function == "relu":
        cuts, level = bent(function, lo, hi), (radius + center) / (2 * radius)
        untilted = Line(level, level * (radius - center))
        above = above[0], Line(*(xp.where(cuts, x, y) for x, y in zip(untilted, above[1], strict=True)))
        gain = xp.where(cuts, radius / half, gain)

    def mixed(*pair: Line) -> Lines:
        (a, b), (c, d) = (((x - slope) * radius / half, ((x - slope) * center + y - middle) / half) for x, y in pair)
        return Lines(a, b, c - a, d - b)

    return mixed(*below), mixed(*above), gain


class Statement:
    def __init__(self, system: System, box_cuts: bool):
        self._system, self._box_cuts = system, box_cuts
        root = np.arange(system.size), system.neurons.lo[:, 0], system.neurons.hi[:, 0]
        self._root_lines, self._root_heights = self._lines(*root), self._heights(*root)

    def problem(self, question: Question, duals: Duals, constraints: Constraints) -> Problem:
        (constant, coefficients), lo, hi, seed = question
        system, neurons = self._system, self._system.neurons
        on_xi, on_eta = np.split(coefficients, [system.inputs])
        rounding = share(system.width + len(constraints.limits))
        constant = constant - rounding * (np.abs(constant) + np.abs(coefficients).sum(0))
        lines = self._at(self._root_lines, self._lines, lo, hi)
        plain = Problem(constant, on_xi, on_eta, Lines(*lines[:4]), Lines(*lines[4:8]), lines[8])
        if duals.is_plain:
            return plain
        lo, hi = ((side - neurons.center) / neurons.radius for side in (lo, hi))
        return Problem(*plain[:6], seed, lo, hi, *self.prices(question.goals, duals, constraints))

    def prices(self, goals: Goals, duals: Duals, constraints: Constraints) -> tuple[np.ndarray, np.ndarray]:
        """The units of `beta` and `gamma`: a typical coefficient on each neuron's `z`, and on each constraint."""
        system, neurons = self._system, self._system.neurons
        on_eta = np.abs(goals.coefficients[system.inputs :])
        if duals.weights is not None:
            on_eta = on_eta.mean(1, keepdims=True)
        price = on_eta * np.where(system.is_relu, neurons.radius / neurons.half, 4) / 2 + 1e-9
        for span in system.spans:
            price[span] += price[span].mean(0)
        members = constraints.members
        return price, 0.3 * (price[members] * ((neurons.hi - neurons.lo) / neurons.radius)[members]).mean(1)

    def heights(self, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
        """How thick each neuron's relaxation is, in units of its `eta`."""
        return self._at(self._root_heights, self._heights, lo, hi)[0]

    def _at(self, root: np.ndarray, compute: Callable[..., np.ndarray], lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
        """`compute` as `[fields, U, B]`, called only for the neurons whose bounds are not the root's."""
        index, problem = np.nonzero((lo != self._system.neurons.lo) | (hi != self._system.neurons.hi))
        if not len(index):
            return root[..., None]
        fields = np.repeat(root[..., None], lo.shape[1], axis=-1)
        fields[:, index, problem] = compute(index, lo[index, problem], hi[index, problem])
        return fields

    def _by_function(self, index: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        functions = [block.function for block in self._system.blocks]
        for function in dict.fromkeys(functions):
            yield function, self._system.each([other == function for other in functions])[index]

    def _heights(self, index: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
        heights = np.zeros((1, len(index)))
        for function, own in self._by_function(index):
            low, high = band(function, chord_slope(function, lo[own], hi[own]), lo[own], hi[own])
            heights[0, own] = (high - low) / self._system.neurons.half[index[own], 0]
        return heights

    def _lines(self, index: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
        """The fields of `Problem.below`, `Problem.above` and `Problem.gain` for some neurons, as nine rows."""
        lines = np.zeros((9, len(index)))
        for function, own in self._by_function(index):
            neurons = Scales._make(x[index[own], 0] for x in Scales.of(self._system.neurons))
            lines[:, own] = arrays_of(lines_of(NUMPY, function, neurons, lo[own], hi[own], self._box_cuts))
        return lines
