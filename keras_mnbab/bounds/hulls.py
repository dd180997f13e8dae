"""Linear constraints on three ReLUs together, from an octahedron around their inputs.

A group's inputs `u` lie in [-1, 1] and obey `FACES @ u >= floors`. A row `(a, b, limit)` says
`a . u + b . relu(u) <= limit`. The left side is linear on each orthant, so a row holds wherever it holds at the
vertices of the octahedron's orthants. Every limit is taken from those vertices, however the row was found.
"""

import itertools
from collections.abc import Callable
from functools import cache

import numpy as np

from keras_mnbab.bounds.rounding import share

DIRECTIONS = np.array([d for d in itertools.product((-1.0, 0.0, 1.0), repeat=3) if np.abs(d).sum() > 1])
FACES = np.vstack([DIRECTIONS, np.eye(3), -np.eye(3)])

Hull = Callable[[np.ndarray], np.ndarray]
"""From one group's floors `[26]` to its rows `[rows, 7]`."""


@cache
def _corners() -> np.ndarray:
    """`[3, corners, 26]`: from floors to each point where three faces or coordinate planes meet."""
    planes = np.vstack([FACES, np.eye(3)])
    triples = np.array(list(itertools.combinations(range(len(planes)), 3)))
    triples = triples[np.abs(np.linalg.det(planes[triples])) > 0.5]
    maps = np.round(12 * np.linalg.inv(planes[triples])) / 12 @ np.eye(len(planes), len(FACES))[triples]
    return np.unique(maps, axis=0).transpose(1, 0, 2).copy()


def vertices(floors: np.ndarray) -> np.ndarray:
    """`[V, 3]`: every vertex of every orthant, some more than once, and perhaps points within rounding of one."""
    floors = np.clip(floors, -3, 4)
    points = _corners() @ floors
    return points.T[(FACES @ points >= floors[:, None] - share(256)).all(0)]


def _with_limits(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Unit rows that tie several neurons together, each with its limit."""
    rows = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
    large = np.abs(rows) > 1e-3
    rows = rows[((large[:, :3] | large[:, 3:]).sum(1) > 1) & large[:, 3:].any(1)]
    return np.c_[rows, limits_of(rows, points)]


def limits_of(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For rows `[rows, 6]` with no entry past 1, over an octahedron's `vertices`."""
    return (np.c_[points, np.maximum(points, 0)] @ rows.T).max(0) + share(1024)


def wrap(floors: np.ndarray) -> np.ndarray:
    """WraLU: turn each face about the orthants' edges, one neuron and side at a time, until it meets a vertex.

    The first neuron takes most of the slack, so each gets a turn at being first.
    """
    points, rows = vertices(floors), []
    if not len(points):
        return np.zeros((0, 7))
    for first in range(3):
        slack = np.maximum(points @ FACES.T - np.clip(floors, -3, 4), 0)
        on_u, on_relu = -FACES, np.zeros_like(FACES)
        for i, sign in itertools.product(np.roll(range(3), -first), (1, -1)):
            part = np.maximum(sign * points[:, i, None], 0)
            if (side := part[:, 0] > 1e-6).any():
                turn = np.maximum((slack[side] / part[side]).min(0), 0)
                slack -= turn * part
                on_relu[:, i] += turn
                on_u[:, i] -= turn * (sign < 0)
        rows.append(np.c_[on_u, on_relu])
    return _with_limits(np.unique(np.vstack(rows).round(9), axis=0), points)


def exact(floors: np.ndarray) -> np.ndarray:
    """Every facet of the convex hull, by cddlib in rational arithmetic, with the floors rounded down to a grid."""
    import cdd
    import cdd.gmp

    points, grid = vertices(floors), 2**12
    if not len(points):
        return np.zeros((0, 7))
    whole = np.unique(np.round(12 * grid * vertices(np.floor(floors * grid) / grid)).astype(int), axis=0)
    lifted = np.c_[np.ones(len(whole), int), whole, np.maximum(whole, 0)]
    hull = cdd.gmp.polyhedron_from_matrix(cdd.gmp.matrix_from_array(lifted.tolist(), rep_type=cdd.RepType.GENERATOR))
    facets = cdd.gmp.copy_inequalities(hull)
    rows = -np.array(facets.array, float)[:, 1:]
    return _with_limits(np.vstack([rows, -rows[sorted(facets.lin_set)]]), points)


HULLS: dict[str, Hull] = {"wrap": wrap, "cdd": exact}
