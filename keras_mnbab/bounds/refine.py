"""Optimised bounds on linear forms of the generators."""

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import take
from keras_mnbab.bounds.backsubstitution import Duals
from keras_mnbab.bounds.matrices import narrowed, used_columns
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.statement import goals_of
from keras_mnbab.bounds.system import Forms, System

RATE = 0.9


def least(
    solver: Solver, forms: Forms, weights: csr_array, how: int | Duals, within: Interval | None = None
) -> tuple[np.ndarray, Duals]:
    """Lower bounds `[B]` on `weights @ forms`, on the whole box or `within` neurons' bounds `[U, B]`; and evidence.

    `how` is a number of steps to search for, or the evidence of an earlier search, which is then only evaluated.
    """

    def chunk(columns: slice) -> tuple[np.ndarray, Duals]:
        used = used_columns(weights[columns])
        goals, radii = goals_of(forms.take(used), narrowed(weights[columns], used), solver.system.width)
        question = solver.ask(goals)
        if within:
            question = question._replace(lo=within[0][:, columns], hi=within[1][:, columns])
        if isinstance(how, Duals):
            bound = solver.check(question, evidence := take(how, columns))
        else:
            start = solver.first_duals(len(radii))
            bound, evidence = solver.solve(question, solver.widened(start) if within else start, how, RATE)[:2]
        return radii * (bound - share(0) * np.abs(bound)), evidence

    return solver.in_chunks(chunk, weights.shape[0])


def signed_units(sides: np.ndarray, count: int) -> csr_array:
    """Side `i` is the lower bound on value `i`, and side `count + i` the lower bound on its negative."""
    return csr_array(
        (np.where(sides < count, 1.0, -1.0), sides % count, np.arange(len(sides) + 1)), (len(sides), count)
    )


def needed_part(system: System, forms: Forms, weights: csr_array) -> tuple[System, Forms, csr_array]:
    """The same `weights @ forms`, on just the part of the system that it depends on."""
    forms = forms.take(used := used_columns(weights))
    part, generators = system.around(used_columns(forms.rows))
    return part, forms._replace(rows=narrowed(forms.rows, generators)), narrowed(weights, used)


def as_interval(count: int, found: list[tuple[np.ndarray, np.ndarray]]) -> Interval:
    """Bounds `[count, 1]` from pairs of sides and their lower bounds."""
    bounds = np.full((2 * count, 1), -np.inf)
    for sides, own in found:
        bounds[sides, 0] = own
    return bounds[:count], -bounds[count:]
