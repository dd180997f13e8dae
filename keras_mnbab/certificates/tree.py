"""Replays the steps that close one case on one condensed system."""

import numpy as np

from keras_mnbab.backend import take
from keras_mnbab.bounds.backsubstitution import Duals
from keras_mnbab.bounds.hulls import limits_of, vertices
from keras_mnbab.bounds.multi_neuron import constraints_of, faces_of, octahedra
from keras_mnbab.bounds.refine import least, signed_units
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.certificates.demands import Open, fitted, indices, require, require_fit
from keras_mnbab.search.goals import CaseGoals, halves
from keras_mnbab.search.steps import Closing, Constraining, Octahedra, Splitting, Tightening, TreeStep


class TreeReplay:
    """Every input that meets the case lies in some open subproblem, before and after each step."""

    def __init__(self, case: CaseGoals, solver: Solver):
        self._case, self._plain, self._solver, self._system = case, solver, solver, solver.system
        self._root = solver.system.neurons.lo, solver.system.neurons.hi
        self._groups, self._vertices = np.zeros((0, 3), int), list[np.ndarray]()
        self.open = Open(self._root)

    def take(self, step: TreeStep) -> None:
        match step:
            case Tightening():
                self._tighten(step)
            case Octahedra():
                self._enclose(step)
            case Constraining():
                self._constrain(step)
            case Splitting(numbers, neurons, at):
                require_fit(len(at) == len(numbers) and np.isfinite(at))
                self.open.add(halves(self.open.pop(numbers), indices(neurons, self._system.size, len(at)), at))
            case Closing(numbers, evidence):
                lo, hi = self.open.pop(numbers)
                bound = self._solver.check(self._case.within((lo, hi)), self._fitted(evidence, len(numbers)))
                require((bound > 0) | (lo > hi).any(0), "the bound on one of its leaves does not follow")

    def _tighten(self, step: Tightening) -> None:
        solver, size, count = self._solver, self._system.size, 2 * len(step.subproblems)
        numbers, owners = np.unique(step.subproblems, return_inverse=True)
        bounds, neurons = self.open.pop(numbers), indices(step.neurons, size, len(owners))
        seeds, each = signed_units(np.r_[neurons, neurons + size], size), np.tile(owners, 2)
        evidence = self._fitted(step.evidence, count, weighs=step.assumed)

        def chunk(columns: slice) -> np.ndarray:
            own = bounds if len(numbers) == 1 else take(bounds, each[columns])
            return solver.check(self._case.within(own, seeds[columns].T.toarray(order="C")), take(evidence, columns))

        if step.assumed:
            lowest = solver.in_chunks(chunk, count)
        else:
            lowest = least(solver, self._system.forms, seeds, evidence, take(bounds, each))[0]
        bounds = self._case.narrowed(bounds, neurons, owners, lowest)
        self.open.put_back(numbers, bounds)
        if numbers[0] == 0:
            self._root = bounds

    def _enclose(self, step: Octahedra) -> None:
        groups = indices(step.groups, self._system.size)
        require_fit(groups.shape[1] == 3 and np.diff(groups) > 0)
        require(self._system.is_relu[groups], "it constrains a neuron that is not a ReLU")
        evidence = fitted(step.evidence, len(faces_of(groups)[0]), self._system.size, self._plain.box_cuts)
        self._vertices += map(vertices, octahedra(self._plain, groups, self._root, evidence)[0])
        self._groups = np.vstack([self._groups, groups])

    def _constrain(self, step: Constraining) -> None:
        """Only each row's direction is given. Its limit comes from its group's vertices."""
        groups, limits = indices(step.groups, len(self._groups), len(step.rows)), np.empty(len(step.rows))
        require_fit(step.rows.shape[1] == 6 and np.abs(step.rows) <= 1)
        for group in np.unique(groups):
            require_fit(len(self._vertices[group]))
            limits[groups == group] = limits_of(step.rows[groups == group], self._vertices[group])
        rows = np.c_[step.rows, limits]
        self._solver = self._plain.constrained(constraints_of(self._system, self._groups[groups], rows))

    def _fitted(self, evidence: Duals, columns: int, weighs: bool = True) -> Duals:
        size, rows = self._system.size, self._case.goals.constant.shape[1]
        weights = rows if weighs and (rows > 1 or evidence.weights is not None) else None
        constraints = len(self._solver.constraints.limits)
        return fitted(evidence, columns, size, self._solver.box_cuts, size, constraints, 1, weights)
