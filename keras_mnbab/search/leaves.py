"""Exact leaves: a linear program decides a subproblem that has nothing left to split.

The solver is not trusted. Its duals go back through the bound routine, and its points are only offered.
"""

import numpy as np
from scipy.optimize import linprog

from keras_mnbab.backend import map_arrays, take
from keras_mnbab.bounds.backsubstitution import Duals, Problem
from keras_mnbab.bounds.matrices import narrowed
from keras_mnbab.bounds.rounding import share
from keras_mnbab.search.steps import Closing
from keras_mnbab.search.subproblems import Prover, Subproblems


class Programs:
    """Linear programs for subproblems on which the ascent has stalled.

    A few steps cannot balance many active splits exactly, but on a small system a program soon can. They are paid for
    from a credit, which the tree earns slowly and a program that closes its subproblem earns at once.
    """

    def __init__(self, prover: Prover):
        self._prover, work = prover, prover.solver.work
        self._credit, self._earned = (8.0, 20 / (work + 2000)) if work <= 100_000 else (0.0, 0.0)

    def rescue(self, wave: Subproblems, before: np.ndarray) -> None:
        """Raise, in place, bounds that are little better than they were `before`."""
        prover = self._prover
        self._credit += self._earned * len(before)
        for i in np.flatnonzero(wave.bound - before <= 0.1 * (prover.enough - before)):
            if self._credit >= 1 and wave.bound[i] <= prover.enough:
                wave.bound[i] = max(wave.bound[i], solve_leaf(prover, take(wave, [i])))
                self._credit += 3 * (wave.bound[i] > prover.enough) - 1


def solve_leaf(prover: Prover, leaf: Subproblems) -> float:
    """The bound of one subproblem, or infinity if no point of it has a goal of 0 or less.

    The first program minimises the goal. An infeasible one has no duals, so the second minimises the largest
    violation of the goal and the splits together.
    """
    solver, system, question = prover.solver, prover.solver.system, prover.question(leaf)
    goals = prover.goals.constant.shape[1]
    solver.budget.need(100 * system.size * system.width)
    blank = map_arrays(lambda x: np.zeros(x.shape), leaf.duals)._replace(weights=np.ones((goals, 1)))
    problem = solver.problem(question, blank)
    matrix, limits, scales = _inequalities(prover, problem)
    cost, ranges = np.r_[np.zeros(system.width), 1], [(-1, 1)] * system.inputs + [(None, None)] * (system.size + 1)

    best = -np.inf
    for soft in (goals, goals + 2 * system.size):
        solver.budget.check()
        violation = np.where(np.arange(len(limits)) < soft, -1.0, 0.0)
        options = {"presolve": False, "time_limit": float(np.clip(solver.budget.left, 1e-3, 1e6))}
        found = linprog(cost, np.c_[matrix, violation], limits, bounds=ranges, options=options)
        if not found.success:
            continue
        weights, prices = np.split(np.maximum(-found.ineqlin.marginals, 0)[:, None], [goals])
        (bound,) = solver.check(question, evidence := _duals(problem, prices, scales, blank._replace(weights=weights)))
        if bound > 0:
            prover.record(Closing(leaf.number, evidence))
            return np.inf
        if weights.sum() > 0:
            best = max(best, bound / weights.sum() * (1 + share(goals)))
        prover.inquiry.offer(prover.condensed.inputs_at(found.x[: system.inputs, None]))
        if best > prover.enough:
            break
    return best


def _duals(problem: Problem, prices: np.ndarray, scales: np.ndarray, blank: Duals) -> Duals:
    """From the program's prices on the rows after the goals.

    Prices on both sides of a neuron cancel in its `eta`. What they leave on its `z` is a price on `lo` or `hi`.
    """
    (on_hi, on_lo), lines = np.split(prices.reshape(6, len(problem.lo), 1), [2])
    lines = lines / scales
    totals = lines[::2] + lines[1::2]
    below, above = lines[1::2] / np.maximum(totals, 1e-300)
    above = above * (problem.gain == 0)
    low, high = (side.slope + mix * side.more_slope for side, mix in ((problem.below, below), (problem.above, above)))
    beta = on_hi - on_lo + totals.min(0) * (low - high)
    return blank._replace(below=below, above=above, beta=beta / problem.price)


def _inequalities(prover: Prover, problem: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`matrix @ generators <= limits` for the goals, `hi`, `lo`, the two lines below and the two above, in that order.

    Each line is divided by its entry of the third array. Box cuts and multi-neuron constraints are left out.
    """
    system, below, above, plain = prover.solver.system, problem.below, problem.above, problem.gain == 0
    z, eta = narrowed(system.rows, np.arange(system.width)).toarray(), np.eye(system.size, system.width, system.inputs)
    choices = (below, 0), (below, 1), (above, 0), (above, plain)
    slopes = np.array([lines.slope + mix * lines.more_slope for lines, mix in choices])
    offsets = np.array([lines.offset + mix * lines.more_offset for lines, mix in choices])
    scales = np.maximum(np.abs(slopes), 1)
    factors = np.array([1, 1, -1, -1])[:, None, None] / scales
    matrix = np.vstack([prover.goals.coefficients.T, z, -z, *(factors * (slopes * z - eta))])
    return matrix, np.vstack([-prover.goals.constant.T, problem.hi, -problem.lo, *(-factors * offsets)])[:, 0], scales
