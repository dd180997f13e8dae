"""Which neuron to split. A rule scores every neuron of every subproblem, and the highest score is split."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import Array, map_arrays
from keras_mnbab.bounds.system import Constraints, System
from keras_mnbab.graph.nodes import activate
from keras_mnbab.search.subproblems import Prover, Subproblems

Branching = Callable[[Prover, Subproblems], np.ndarray]
"""Scores `[U, B]`, none negative, for subproblems that have just been bounded."""


def constraint_sizes(system: System, constraints: Constraints) -> csr_array:
    """`|C_z| + |C_y|` as `[U, K]`, for each unit of a neuron's `eta`. The published score is this times `gamma`."""
    members, on_z, on_eta, _ = constraints
    _, radius, _, slope, _, half = (field[members, 0] for field in system.neurons[:6])
    sizes = np.abs(on_z * half / radius - slope * on_eta) + np.abs(on_eta)
    entries = sizes.ravel(), members.ravel(), np.arange(len(members) + 1) * 3
    return csr_array(csr_array(entries, (len(members), system.size)).T)


def gaps(system: System, z: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """How far each relaxed `eta` is above what the activation gives for its `z`."""
    center, radius, _, slope, middle, half = system.neurons[:6]
    inputs = center + radius * z
    outputs = [activate(block.function, inputs[span]) for block, span in zip(system.blocks, system.spans, strict=True)]
    return eta - (np.concatenate([inputs[:0], *outputs]) - slope * inputs - middle) / half


def pressure(prover: Prover, subproblems: Subproblems) -> np.ndarray:
    """How hard the bound leans on each neuron's relaxation: through its own lines, and through active constraints."""
    assert subproblems.point
    solver, mu = prover.solver, subproblems.point.mu
    gamma = subproblems.duals.gamma * solver.statement.prices(prover.goals, subproblems.duals, solver.constraints)[1]
    activity = constraint_sizes(solver.system, solver.constraints) @ gamma
    return np.where(solver.system.is_relu, np.maximum(-mu, 0), np.abs(mu)) + activity


def blend(gap: Array, height: Array) -> Array:
    return (gap * height) ** 0.5 + 0.1 * height


class ActiveConstraintScore:
    """A neuron's `pressure`, times a blend of its relaxation's height and the gap left at the relaxed minimiser."""

    def __call__(self, prover: Prover, subproblems: Subproblems) -> np.ndarray:
        assert subproblems.point
        solver, (z, eta, _) = prover.solver, subproblems.point
        height, gap = solver.statement.heights(subproblems.lo, subproblems.hi), gaps(solver.system, z, eta)
        gap = np.where(solver.system.is_relu, np.maximum(gap, 0), np.abs(gap))
        return pressure(prover, subproblems) * blend(gap, height)


class BaBSR:
    """Bunel et al.'s estimate of what a split gains. It ignores the duals, and so the constraints.

    A backward pass with the chord's slope `r` on both sides leaves a coefficient `a` on each output. For a neuron
    with bias `b` and triangle height `t`, the score is `|-min(a, 0) t + min(-r a b, (1 - r) a b)|`.
    """

    def __call__(self, prover: Prover, subproblems: Subproblems) -> np.ndarray:
        solver, lo, hi = prover.solver, subproblems.lo, subproblems.hi
        neurons, zero = solver.system.neurons, map_arrays(np.zeros_like, subproblems.duals)
        r = np.where(solver.system.is_relu, np.clip(hi / np.maximum(hi - lo, 1e-300), 0, 1), 0.5)
        duals = zero._replace(below=r.astype(np.float32), weights=subproblems.duals.weights)
        mu = solver.solve(prover.question(subproblems), duals, 1, 0.0).point.mu
        height, ab = solver.statement.heights(lo, hi), mu / neurons.half * neurons.bias
        score = np.abs(np.maximum(-mu, 0) * height + np.minimum(-r * ab, (1 - r) * ab))
        return np.where(solver.system.is_relu, score * (height > 0), np.abs(mu) * height)


def split_costs(system: System, rebounded: int) -> np.ndarray:
    """What a split of each neuron costs `[U, 1]`, in bounds for each child.

    The child is bounded once. Then up to `rebounded` neurons of later layers get two bounds each, and the child one
    more. A split in the last layer leaves nothing to bound again.
    """
    later = np.minimum(system.each([system.size - span.stop for span in system.spans]), rebounded)
    return (1.0 + 2 * later + (later > 0))[:, None]


class CostAdjusted(NamedTuple):
    """Cost Adjusted Branching: another rule's scores, for each unit of what the split will cost."""

    rule: Branching
    costs: np.ndarray

    def __call__(self, prover: Prover, subproblems: Subproblems) -> np.ndarray:
        return self.rule(prover, subproblems) / self.costs


RULES: dict[str, Branching] = {"acs": ActiveConstraintScore(), "babsr": BaBSR()}
