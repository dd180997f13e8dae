"""What is done for a case before any split: tightening, then multi-neuron constraints, each while it pays."""

from collections.abc import Callable

import numpy as np

from keras_mnbab.search.branching import ActiveConstraintScore
from keras_mnbab.search.separation import Separator
from keras_mnbab.search.subproblems import Prover, Subproblems

GAIN = 0.15
"""A round pays if it closes this share of what was left to prove. The next round is then twice the size."""


def tighten(prover: Prover, root: Subproblems) -> Subproblems:
    def one_round(root: Subproblems, count: int) -> Subproblems:
        merit = ActiveConstraintScore()(prover, root)[:, 0]
        neurons = np.argsort(-merit)[: min(count, np.count_nonzero(merit > 0))]
        if not len(neurons):
            return root
        return prover.bounded(prover.tightened(root, neurons, np.zeros_like(neurons)), steps=15, rate=0.12)

    return _while_it_pays(prover, root, one_round, (16, 32, 64, 128, 256))


def constrain(separator: Separator, root: Subproblems) -> Subproblems:
    def one_round(root: Subproblems, groups: int) -> Subproblems:
        gamma = separator.separate(root, groups) @ root.duals.gamma
        return separator.prover.bounded(root._replace(duals=root.duals._replace(gamma=gamma)), steps=30, rate=0.2)

    return _while_it_pays(separator.prover, root, one_round, (12, 24, 48, 96, 192, 384))


def _while_it_pays(
    prover: Prover, root: Subproblems, one_round: Callable[[Subproblems, int], Subproblems], sizes: tuple[int, ...]
) -> Subproblems:
    for size in sizes:
        if (before := root.bound[0]) > prover.enough:
            break
        root = one_round(root, size)
        prover.report(root.bound[0])
        if not root.bound[0] - before > GAIN * (prover.enough - before):
            break
    return root
