"""Branch and bound over neurons, in waves."""

from typing import NamedTuple

import numpy as np

from keras_mnbab.bounds.solver import side_by_side
from keras_mnbab.search.branching import Branching, CostAdjusted, pressure, split_costs
from keras_mnbab.search.leaves import solve_leaf
from keras_mnbab.search.pool import Pool
from keras_mnbab.search.subproblems import Prover, Subproblems, take

STEPS, RATE = 8, 0.15
REBOUNDED = 0
RSTEPS = 5
WAVE = 32


class Waiting(NamedTuple):
    """Subproblems, each with the neuron to split and the point to split it at."""

    subproblems: Subproblems
    neuron: np.ndarray
    at: np.ndarray


def children(parents: Waiting) -> Waiting:
    count = len(parents.neuron)
    both = take(parents, np.tile(np.arange(count), 2))
    both.subproblems.lo[parents.neuron, np.arange(count)] = parents.at
    both.subproblems.hi[parents.neuron, np.arange(count) + count] = parents.at
    return both


class Tree:
    def __init__(self, prover: Prover, rule: Branching, cost_adjusted: bool):
        self.prover, system = prover, prover.solver.system
        self._rule = CostAdjusted(rule, split_costs(system, REBOUNDED)) if cost_adjusted else rule
        self._layer = system.each(list(range(len(system.blocks))))
        self._pool: Pool[Waiting] = Pool()
        self._stuck = np.inf  # the least bound of a leaf that could be neither closed nor falsified

    def search(self, root: Subproblems) -> None:
        """Raises when it finds a counterexample or runs out of time; the inquiry always has the bound so far."""
        prover, pool = self.prover, self._pool
        self._file(root)
        while len(pool):
            self._report()
            wave = children(pool.pop(WAVE))
            prover.inquiry.subproblems += len(wave.neuron)
            self._file(self._rebounded(prover.bounded(wave.subproblems, STEPS, RATE), wave.neuron))
        self._report()

    def _report(self) -> None:
        prover, least = self.prover, min(self._pool.least, self._stuck)
        prover.inquiry.bound_case(prover.case, prover.margin(least), least > prover.enough)

    def _rebounded(self, wave: Subproblems, split: np.ndarray) -> Subproblems:
        """Bound again the neurons that matter most in the layers after each split, then the subproblem itself."""
        if not REBOUNDED:
            return wave
        prover = self.prover
        merit = pressure(prover, wave) * prover.solver.heights(wave.lo, wave.hi)
        merit *= (self._layer[:, None] > self._layer[split]) & (wave.bound <= prover.enough)
        again = merit.max(0) > 0
        if not again.any():
            return wave
        neurons = np.argsort(-merit[:, again], axis=0)[:REBOUNDED]
        rank, owners = np.nonzero(np.take_along_axis(merit[:, again], neurons, 0))
        tighter = prover.tightened(take(wave, again), neurons[rank, owners], owners, RSTEPS)
        return side_by_side([take(wave, ~again), prover.bounded(tighter, STEPS, RATE)])

    def _file(self, wave: Subproblems) -> None:
        """Drop what is closed, solve the leaves, and queue the rest with the split that each will get."""
        prover, solver = self.prover, self.prover.solver
        wave = take(wave, wave.bound <= prover.enough)
        if not len(wave.bound):
            return
        assert wave.point
        heights = solver.heights(wave.lo, wave.hi) * (wave.hi - wave.lo > 1e-12 * solver.system.neurons.radius)
        heights = np.where(solver.is_relu, heights * ((wave.lo < 0) & (wave.hi > 0)), heights * (heights > 1e-9))
        scores = np.where(heights > 0, np.fmax(self._rule(prover, wave), 0), -1)
        for i in np.flatnonzero(~((np.abs(wave.point.mu) + pressure(prover, wave)) * heights > 0).any(0)):
            wave.bound[i] = max(wave.bound[i], solve_leaf(prover, take(wave, [i])))
        is_leaf = ~(heights > 0).any(0)
        self._stuck = min(self._stuck, wave.bound[is_leaf].min(initial=np.inf))
        if not (keep := ~is_leaf & (wave.bound <= prover.enough)).any():
            return
        neuron = np.where(scores.max(0) > 0, scores.argmax(0), heights.argmax(0))
        own = neuron, np.arange(len(neuron))
        lo, hi, neurons = wave.lo[own], wave.hi[own], solver.system.neurons
        relaxed = neurons.center[neuron, 0] + neurons.radius[neuron, 0] * np.nan_to_num(wave.point.z[own])
        at = np.where(solver.is_relu[neuron, 0], 0, np.clip(relaxed, lo + (hi - lo) / 3, hi - (hi - lo) / 3))
        self._pool.push(take(Waiting(wave._replace(point=None), neuron, at), keep), wave.bound[keep])
