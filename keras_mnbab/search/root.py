"""What is done for a case before any split: tightening, then multi-neuron constraints, each while it pays."""

from collections.abc import Callable

import numpy as np

from keras_mnbab.search.branching import ActiveConstraintScore
from keras_mnbab.search.separation import Separator
from keras_mnbab.search.subproblems import Prover, Subproblems


def tighten(prover: Prover, root: Subproblems) -> Subproblems:
    def one_round(root: Subproblems, count: int) -> Subproblems:
        merit = ActiveConstraintScore()(prover, root)[:, 0]
        neurons = np.argsort(-merit)[: min(count, np.count_nonzero(merit > 0))]
        if not len(neurons):
            return root
        return prover.bounded(prover.tightened(root, neurons, np.zeros_like(neurons)), steps=15, rate=0.12)

    return _while_it_pays(prover, root, one_round, (8, 32, 64, 128, 256), gain=0.1)


def constrain(separator: Separator, root: Subproblems) -> Subproblems:
    def one_round(root: Subproblems, groups: int) -> Subproblems:
        gamma = separator.separate(root, groups) @ root.duals.gamma
        return separator.prover.bounded(root._replace(duals=root.duals._replace(gamma=gamma)), steps=30, rate=0.2)

    if separator.prover.solver.box_cuts:
        return _while_it_pays(separator.prover, root, one_round, (12, 24, 48), gain=0.15)
    # Nothing else lifts the root above the triangles, so the constraints cover far more of the network.
    return _while_it_pays(separator.prover, root, one_round, (12, 24, 48, 96, 192), gain=0.04)


def _while_it_pays(
    prover: Prover,
    root: Subproblems,
    one_round: Callable[[Subproblems, int], Subproblems],
    sizes: tuple[int, ...],
    gain: float,
) -> Subproblems:
    """Rounds of each size in turn, for as long as each closes the share `gain` of what was left to prove."""
    for size in sizes:
        if (before := root.bound[0]) > prover.enough:
            break
        root = one_round(root, size)
        prover.report(root.bound[0])
        if not root.bound[0] - before > gain * (prover.enough - before):
            break
    return root
