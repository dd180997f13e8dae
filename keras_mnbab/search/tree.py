"""Branch and bound over neurons, in waves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import side_by_side, take
from keras_mnbab.search.branching import RULES, CostAdjusted, pressure, split_costs
from keras_mnbab.search.leaves import Programs, solve_leaf
from keras_mnbab.search.options import Options
from keras_mnbab.search.pool import Pool
from keras_mnbab.search.separation import Separator
from keras_mnbab.search.subproblems import Prover, Subproblems

STEPS, RATE = 8, 0.3
"""For a child, which starts from its parent's duals."""
REBOUNDED = 4
"""How many neurons of later layers are bounded again after a split, when that is on."""
FIRST_SEPARATION, SUBPROBLEMS_PER_GROUP, MOST_GROUPS = 100, 12, 128
"""New constraints are built each time the tree doubles, which takes up to a third of the work."""
LONG_WORK = 2**30
"""Subproblems times entries, about a second's worth, after which a tree is likely to go on for long."""


class Waiting(NamedTuple):
    """Subproblems, each with the neuron to split and the point to split it at."""

    subproblems: Subproblems
    neuron: np.ndarray
    at: np.ndarray


class Tree:
    def __init__(self, prover: Prover, options: Options, separator: Separator | None):
        self.prover, self._separator, system = prover, separator, prover.solver.system
        rebound = options.cost_adjusted if options.rebound is None else options.rebound
        self._rebounded = REBOUNDED if rebound else 0
        rule = RULES[options.branching] if isinstance(options.branching, str) else options.branching
        self._rule = CostAdjusted(rule, split_costs(system, self._rebounded)) if options.cost_adjusted else rule
        self._pool = Pool[Waiting](prover.solver.budget)
        self._before = prover.inquiry.subproblems
        self._programs = Programs(prover)
        self._matters = system.needed(np.flatnonzero(prover.goals.coefficients.any(1)))[system.inputs :, None]
        self._stuck = np.inf  # the least bound of a leaf that could be neither closed nor falsified

    def search(self, root: Subproblems) -> None:
        """Raises when it finds a counterexample or runs out of time; the inquiry always has the bound so far."""
        due = FIRST_SEPARATION
        self._file(root)
        while self._waiting:
            wave = self._advance()
            if self._separator and (visited := self._visited) >= due and self._waiting > 8:
                last, groups = wave(), min(visited // SUBPROBLEMS_PER_GROUP, self._waiting // 2, MOST_GROUPS)
                self._remap(self._separator.separate(take(last, np.argsort(last.bound)[:64]), groups))
                due = 2 * visited

    @property
    def _visited(self) -> int:
        return self.prover.inquiry.subproblems - self._before

    @property
    def _waiting(self) -> int:
        return len(self._pool)

    @property
    def _least(self) -> float:
        return min(self._stuck, self._pool.least)

    def _advance(self) -> Callable[[], Subproblems]:
        """Split, bound and file one wave. Returns a way to see it."""
        prover, chunk = self.prover, self.prover.solver.chunk
        if self._visited * prover.solver.work > LONG_WORK:
            prover.solver = prover.solver.for_long_work()
        parents = self._pool.pop(int(np.clip(len(self._pool) // 4, chunk // 2, 2 * chunk)))
        children = prover.split(*parents)
        prover.inquiry.subproblems += len(children.bound)
        wave = prover.bounded(children, STEPS, RATE)
        self._programs.rescue(wave, children.bound)
        wave = self._rebound(wave, np.tile(parents.neuron, 2)) if self._rebounded else wave
        self._file(wave)
        return lambda: wave

    def _remap(self, gamma: csr_array) -> None:
        """Follow a change of constraints."""
        self._pool.update(lambda waiting: waiting.subproblems.duals.gamma, gamma.dot)

    def _rebound(self, wave: Subproblems, split: np.ndarray) -> Subproblems:
        """Bound again the neurons that matter most in the layers after each split, then the subproblem itself."""
        prover, system = self.prover, self.prover.solver.system
        layer = system.each(range(len(system.blocks)))
        merit = pressure(prover, wave) * prover.solver.statement.heights(wave.lo, wave.hi)
        merit *= (layer[:, None] > layer[split]) & (wave.bound <= prover.enough)
        if not (again := merit.max(0) > 0).any():
            return wave
        neurons = np.argsort(-merit[:, again], axis=0)[: self._rebounded]
        rank, owners = np.nonzero(np.take_along_axis(merit[:, again], neurons, 0))
        tighter = prover.tightened(take(wave, again), neurons[rank, owners], owners)
        return side_by_side([take(wave, ~again), prover.bounded(tighter, STEPS, RATE)])

    def _file(self, wave: Subproblems) -> None:
        """Drop what is closed, solve the leaves, and queue the rest with the split that each will get."""
        prover = self.prover
        wave = take(wave, wave.bound <= prover.enough)
        assert wave.point
        heights = _splittable_heights(prover, wave) * self._matters
        leaning = (np.abs(wave.point.mu) + pressure(prover, wave)) * heights
        for i in np.flatnonzero(~(leaning > 0).any(0)):
            wave.bound[i] = max(wave.bound[i], solve_leaf(prover, take(wave, [i])))
        is_leaf = ~(heights > 0).any(0)
        fallback = np.where((leaning > 0).any(0), leaning, heights).argmax(0) if len(heights) else is_leaf
        self._stuck = min(self._stuck, wave.bound[is_leaf].min(initial=np.inf))
        if (keep := ~is_leaf & (wave.bound <= prover.enough)).any():
            wave = take(wave, keep)
            self._pool.push(self._with_splits(wave, heights[:, keep], fallback[keep]), wave.bound)
        prover.report(self._least)

    def _with_splits(self, wave: Subproblems, heights: np.ndarray, fallback: np.ndarray) -> Waiting:
        """A ReLU is split at its kink, and a smooth neuron near where the relaxed minimiser has it."""
        assert wave.point
        system = self.prover.solver.system
        scores = np.where(heights > 0, np.fmax(self._rule(self.prover, wave), 0), 0)
        neuron = np.where(scores.max(0) > 0, scores.argmax(0), fallback)
        lo, hi, z = (x[neuron, np.arange(len(neuron))] for x in (wave.lo, wave.hi, wave.point.z))
        relaxed = system.neurons.center[neuron, 0] + system.neurons.radius[neuron, 0] * np.nan_to_num(z)
        at = np.where(system.is_relu[neuron, 0], 0, np.clip(relaxed, lo + (hi - lo) / 3, hi - (hi - lo) / 3))
        return Waiting(wave._replace(point=None), neuron, at)


def _splittable_heights(prover: Prover, wave: Subproblems) -> np.ndarray:
    """The height of each relaxation, or 0 where no split would help: only rounding is left of it."""
    heights = prover.solver.statement.heights(wave.lo, wave.hi)
    neurons, is_relu = prover.solver.system.neurons, prover.solver.system.is_relu
    is_thick = heights * neurons.half > 1e-12 * neurons.extent
    return heights * np.where(is_relu, (wave.lo < 0) & (wave.hi > 0), is_thick)
