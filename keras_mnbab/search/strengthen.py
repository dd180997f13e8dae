"""What is done for a case's root before any split: tightening, and multi-neuron constraints."""

import numpy as np

from keras_mnbab.bounds.hulls import Hull
from keras_mnbab.bounds.multi_neuron import best_of_each_group, choose_groups, constraints_of, octahedra, violations
from keras_mnbab.bounds.system import joined
from keras_mnbab.search.branching import ActiveConstraintScore, pressure
from keras_mnbab.search.subproblems import Prover, Subproblems

TSTEPS = 6
OSTEPS = 5
ROWS = 6


def tightened(prover: Prover, root: Subproblems, count: int) -> Subproblems:
    merit = ActiveConstraintScore()(prover, root)[:, 0]
    neurons = np.argsort(-merit)[: min(count, np.count_nonzero(merit > 0))]
    if not len(neurons):
        return root
    return prover.bounded(prover.tightened(root, neurons, np.zeros_like(neurons), TSTEPS), 15, 0.12)


def constrained(prover: Prover, root: Subproblems, count: int, each: int, hull: Hull) -> Subproblems:
    """Give the prover the constraints, of `count` neurons' groups, that the relaxed minimiser violates most."""
    assert root.point
    solver, system = prover.solver, prover.solver.system
    heights = solver.heights(root.lo, root.hi) * solver.is_relu
    merit = (ActiveConstraintScore()(prover, root) * solver.is_relu)[:, 0]
    leaders = np.argsort(-merit)[: min(count, np.count_nonzero(merit > 0))]
    groups = choose_groups(system, leaders, ((np.abs(root.point.mu) + pressure(prover, root)) * heights)[:, 0], each)
    if not len(groups):
        return root
    floors = octahedra(
        system, groups, (root.lo, root.hi), lambda seeds: prover.lowest(root, np.zeros(seeds.shape[0], int), seeds, OSTEPS)
    )
    new = constraints_of(system, groups, floors, hull, solver.clock)
    new = best_of_each_group(new, violations(new, root.point.z[:, 0], root.point.eta[:, 0]) + 0.01, ROWS)
    active = root.duals.gamma[:, 0] > 0
    prover.solver = solver.constrained(joined([system.constraints.take(active), new]))
    gamma = np.vstack([root.duals.gamma[active], np.zeros((len(new.limits), 1), np.float32)])
    return prover.bounded(root._replace(duals=root.duals._replace(gamma=gamma)), 40, 0.12)
