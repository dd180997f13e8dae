"""Optimised bounds on linear forms of the generators, each found on just the part of the system that it needs."""

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from keras_mnbab.backend import Budget, take
from keras_mnbab.bounds.matrices import narrowed, neighbourhoods, used_columns
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.statement import goals_of
from keras_mnbab.bounds.system import Forms, System

GROUP = 64


def least(solver: Solver, forms: Forms, weights: csr_array, steps: int, within: Interval | None = None) -> np.ndarray:
    """Lower bounds `[B]` on `weights @ forms`, on the whole box or `within` neurons' bounds `[U, B]`."""
    bounds, size = [], 4 * solver.chunk
    for start in range(0, weights.shape[0], size):
        batch = weights[start : start + size]
        used = used_columns(batch)
        goals, radii = goals_of(forms.take(used), narrowed(batch, used), solver.system.width)
        question = solver.ask(goals)
        if within:
            lo, hi = take(within, slice(start, start + size))
            question = question._replace(lo=lo, hi=hi)
        bound = radii * solver.solve(question, solver.first_duals(len(radii)), steps, rate=0.4).bound
        bounds.append(bound - share(0) * np.abs(bound))
    return np.concatenate(bounds)


def ranges(system: System, forms: Forms, positions: np.ndarray, steps: int, box_cuts: bool, budget: Budget) -> Interval:
    """Bounds on each form. Forms that are near each other share a part of the system, if they need little of it."""
    groups = neighbourhoods(positions, GROUP)
    if 2 * len(used_columns(forms.rows[groups[0]])) > system.width:
        groups = [np.arange(len(positions))]
    lo, hi = np.empty_like(forms.center), np.empty_like(forms.center)
    for group in groups:
        center, rows, error = (field[group] for field in forms)
        part, generators = system.around(used_columns(rows)) if len(groups) > 1 else (system, None)
        own = Forms(center, rows if generators is None else narrowed(rows, generators), error)
        unit = eye_array(len(group), format="csr")
        low, high = np.split(least(Solver(part, box_cuts, budget), own, vstack([unit, -unit], format="csr"), steps), 2)
        lo[group, 0], hi[group, 0] = low, -high
    return lo, hi
