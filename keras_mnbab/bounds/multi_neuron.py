"""Multi-neuron constraints: which ReLUs to group, their octahedra, and the rows that the system gets."""

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.bounds.backsubstitution import Duals
from keras_mnbab.bounds.hulls import DIRECTIONS
from keras_mnbab.bounds.matrices import narrowed, used_columns
from keras_mnbab.bounds.refine import least
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.system import Constraints, System

CANDIDATES = 512


def choose_groups(system: System, merit: np.ndarray, weight: np.ndarray, count: int, taken: np.ndarray) -> np.ndarray:
    """Up to `count` groups `[groups, 3]` that are not `taken`.

    Each has a leader of high `merit`, and two neurons of any layer that `weight` favours and whose rows are most
    parallel to the leader's. A leader's later groups take its next best pair, and count for less.
    """
    pool = np.argsort(-weight)[: min(np.count_nonzero(weight > 0), CANDIDATES)]
    leaders = np.argsort(-merit)[: min(np.count_nonzero(merit > 0), count + len(taken), CANDIDATES)]
    if len(pool) < 2 or not len(leaders) or len(np.union1d(pool, leaders)) < 3:
        return np.zeros((0, 3), int)
    rows = system.rows[np.r_[leaders, pool]]
    rows = narrowed(rows, used_columns(rows)).astype(np.float32).toarray()
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30
    affinity = (rows[: len(leaders)] @ rows[len(leaders) :].T) ** 2 * weight[pool]
    affinity[leaders[:, None] == pool] = -1
    pairs = min(len(pool) // 2, 16)
    partners = pool[np.argsort(-affinity, axis=1)[:, : 2 * pairs]].reshape(-1, 2)
    groups = np.sort(np.c_[np.repeat(leaders, pairs), partners], axis=1)
    groups = groups[np.argsort(-(merit[leaders, None] / np.arange(1, pairs + 1)).ravel(), kind="stable")]
    groups = np.vstack([taken, groups[np.diff(groups).all(1)]])
    first = np.sort(np.unique(groups, axis=0, return_index=True)[1])
    return groups[first[len(taken) : len(taken) + count]]


def faces_of(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct faces, as signed neurons counted from 1, and where each group's are. Groups may share some."""
    signed = (DIRECTIONS * (groups[:, None] + 1)).astype(int).reshape(-1, 3)
    return np.unique(
        np.take_along_axis(signed, np.argsort(np.abs(signed), axis=1), axis=1), axis=0, return_inverse=True
    )


def octahedra(solver: Solver, groups: np.ndarray, bounds: Interval, how: int | Duals) -> tuple[np.ndarray, Duals]:
    """Floors `[groups, 26]` for the inputs over their widths, and their evidence. `how` is as for `least`."""
    system, neurons = solver.system, solver.system.neurons
    width = (neurons.hi - neurons.lo)[:, 0]
    distinct, back = faces_of(groups)
    members = np.maximum(np.abs(distinct) - 1, 0)
    weights = np.sign(distinct) / width[members]
    on_z, centers = weights * neurons.radius[members, 0], weights * neurons.center[members, 0]
    seeds = csr_array((on_z.ravel(), members.ravel(), np.arange(len(members) + 1) * 3), (len(members), system.size))
    seeds.eliminate_zeros()
    lowest, evidence = least(solver, system.forms, seeds, how)
    floors = lowest + centers.sum(1) - share(0) * (np.abs(on_z) + np.abs(centers)).sum(1)
    lo, hi = (side[groups, 0] / width[groups] for side in bounds)
    return np.c_[floors[back].reshape(len(groups), -1), lo, -hi], evidence


def constraints_of(system: System, members: np.ndarray, rows: np.ndarray) -> Constraints:
    """Hulls' rows `[K, 7]`, each on its group `[K, 3]`, in terms of `z` and `eta`."""
    center, radius, _, slope, middle, half, _, lo, hi = (field[members, 0] for field in system.neurons[:9])
    a, b = rows[:, :3] / (hi - lo), rows[:, 3:6] / (hi - lo)
    rounding = share(0) * (np.abs(a) + np.abs(b)) * (np.abs(center) + radius + middle + half)
    limits = rows[:, 6] + (rounding - (a + b * slope) * center - b * middle).sum(1)
    return Constraints(members, (a + b * slope) * radius, b * half, limits)


def violations(constraints: Constraints, z: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """`[K, B]`, at points `[U, B]`."""
    members, on_z, on_eta, limits = constraints
    return (on_z[..., None] * z[members] + on_eta[..., None] * eta[members]).sum(1) - limits[:, None]


def best_of_each_group(constraints: Constraints, merit: np.ndarray, count: int) -> np.ndarray:
    """The indices of at most `count` rows of each group, of those whose `merit` is positive."""
    _, group = np.unique(constraints.members, axis=0, return_inverse=True)
    order = np.lexsort((-merit, group))
    rank = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return order[(rank < count) & (merit[order] > 0)]
