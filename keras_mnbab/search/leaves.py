"""Exact leaves: a linear program decides a subproblem that has nothing left to split.

The solver is not trusted. Its duals go back through the bound routine, and its points are only offered.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from keras_mnbab.backend import map_arrays
from keras_mnbab.bounds.matrices import narrowed
from keras_mnbab.bounds.rounding import share
from keras_mnbab.search.subproblems import Prover, Subproblems


def solve_leaf(prover: Prover, leaf: Subproblems) -> float:
    """The bound of one subproblem, or infinity if no point of it has a goal of 0 or less.

    The first program minimises the goal. An infeasible one has no duals, so the second minimises the largest
    violation of the goal and the splits together.
    """
    solver, question = prover.solver, prover.question(leaf)
    count, size, rows = solver.system.inputs, solver.system.size, prover.goals.constant.shape[1]
    blank = map_arrays(lambda x: np.zeros(x.shape), leaf.duals)._replace(weights=np.ones((rows, 1)))
    problem = solver.problem(question, blank)
    z = narrowed(solver.system.rows, np.arange(solver.system.width))
    eta = sparse.eye_array(size, solver.system.width, k=count, format="csr")
    below, above = problem.below, problem.above
    lines = [
        (1, below.slope, below.offset),
        (1, below.slope + below.more_slope, below.offset + below.more_offset),
        (-1, above.slope, above.offset),
    ]
    scales = [np.maximum(np.abs(slope), 1) for _, slope, _ in lines]
    matrix = sparse.vstack(
        [
            sparse.csr_array(prover.goals.coefficients.T),
            z,
            -z,
            *((z * slope - eta) * (side / scale) for (side, slope, _), scale in zip(lines, scales, strict=True)),
        ]
    )
    offsets = (-side * offset / scale for (side, _, offset), scale in zip(lines, scales, strict=True))
    limits = np.vstack([-prover.goals.constant.T, problem.hi, -problem.lo, *offsets])[:, 0]
    ranges = [(-1, 1)] * count + [(None, None)] * (size + 1)

    best = -np.inf
    for soft in (rows, rows + 2 * size):
        solver.budget.check()
        violation = -(np.arange(len(limits)) < soft)[:, None].astype(float)
        options = {"time_limit": min(max(solver.budget.left, 1e-3), 1e6)}
        cost = np.r_[np.zeros(solver.system.width), 1]
        found = linprog(cost, sparse.hstack([matrix, violation]), limits, bounds=ranges, options=options)
        if not found.success:
            continue
        prices = np.maximum(-found.ineqlin.marginals, 0)[:, None]
        weights, (on_hi, on_lo, first, second, _) = prices[:rows], np.split(prices[rows:], 5)
        first, second = first / scales[0], second / scales[1]
        mix = second / np.maximum(first + second, 1e-300)
        bound = solver.check(question, blank._replace(below=mix, beta=(on_hi - on_lo) / problem.price, weights=weights))
        if bound > 0:
            return np.inf
        if weights.sum() > 0:
            best = max(best, bound / weights.sum() * (1 + share(rows)))
        prover.inquiry.offer(prover.condensed.inputs_at(found.x[:count, None]))
        if best > prover.enough:
            break
    return best
