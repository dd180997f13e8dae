"""Multi-neuron constraints as cutting planes: built around the neurons that the open subproblems lean on."""

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import joined
from keras_mnbab.bounds.hulls import Hull
from keras_mnbab.bounds.multi_neuron import (
    CANDIDATES,
    best_of_each_group,
    choose_groups,
    constraints_of,
    octahedra,
    violations,
)
from keras_mnbab.bounds.system import Constraints
from keras_mnbab.search.branching import ActiveConstraintScore, pressure
from keras_mnbab.search.steps import Constraining, Octahedra
from keras_mnbab.search.subproblems import Prover, Subproblems

STEPS = 2
"""For each face of an octahedron."""
ROWS = 3
"""The most rows that one group adds in a round."""
CARRIED = 1500
"""About the most rows that the prover carries."""


class Separator:
    """Keeps every row of every group that it has built. The prover carries only those that are active or violated."""

    def __init__(self, prover: Prover, root: Subproblems, hull: Hull):
        self.prover, self._bounds, self._hull = prover, (root.lo, root.hi), hull
        self._groups = np.zeros((0, 3), int)
        self._rows, self._carried = Constraints(), np.zeros(0, int)
        self._origins = Constraining(np.zeros(0, int), np.zeros((0, 6)))  # of each row

    def separate(self, wave: Subproblems, groups: int) -> csr_array:
        """Build so many more groups, and choose the rows for `wave`. Returns the map from old `gamma` to new."""
        assert wave.point
        self._build(wave, groups)
        violation = violations(self._rows, wave.point.z, wave.point.eta)
        merit = np.maximum(violation + 0.01, 0).mean(1)
        kept = np.flatnonzero((wave.duals.gamma > 0).mean(1) > 0.1)
        merit[self._carried[kept]] = 0
        new = best_of_each_group(self._rows, merit, ROWS)
        new = new[np.argsort(-merit[new])[: max(CARRIED - len(kept), CARRIED // 4)]]
        shape = len(kept) + len(new), len(self._carried)
        self._carried = np.r_[self._carried[kept], new]
        self.prover.solver = self.prover.solver.constrained(self._rows.take(self._carried))
        self.prover.record(Constraining(*(field[self._carried] for field in self._origins)))
        return csr_array((np.ones(len(kept), np.float32), (np.arange(len(kept)), kept)), shape)

    def _build(self, wave: Subproblems, count: int) -> None:
        prover, solver, system = self.prover, self.prover.solver, self.prover.solver.system
        merit = (ActiveConstraintScore()(prover, wave) * system.is_relu).mean(1)
        weight = (pressure(prover, wave) * solver.statement.heights(wave.lo, wave.hi) * system.is_relu).mean(1)
        solver.budget.need(4 * min(system.size, 2 * CANDIDATES) * system.width)
        groups = choose_groups(system, merit, weight, count, self._groups)
        if not len(groups):
            return
        floors, evidence = octahedra(solver, groups, self._bounds, STEPS)
        prover.record(Octahedra(groups, evidence))
        hulls = []
        for own in floors:
            solver.budget.check()
            hulls.append(self._hull(own))
        owners, rows = len(self._groups) + np.repeat(range(len(groups)), list(map(len, hulls))), np.vstack(hulls)
        self._groups = np.vstack([self._groups, groups])
        self._rows = joined([self._rows, constraints_of(system, self._groups[owners], rows)])
        self._origins = joined([self._origins, Constraining(owners, rows[:, :6])])
