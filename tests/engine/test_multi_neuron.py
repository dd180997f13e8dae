import itertools

import numpy as np
import pytest
from networks import prover_of, random_layers
from scipy.optimize import linprog
from scipy.spatial import HalfspaceIntersection

from keras_mnbab.bounds.hulls import FACES, exact, wrap
from keras_mnbab.bounds.matrices import narrowed
from keras_mnbab.bounds.multi_neuron import violations
from keras_mnbab.search.root import constrain
from keras_mnbab.search.separation import Separator


@pytest.fixture(params=[wrap, exact])
def hull(request):
    if request.param is exact:
        pytest.importorskip("cdd")
    return request.param


def octahedron(seed, apart=1.0):
    """Floors around three neurons whose weights differ by `apart`, and points that their inputs really reach."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=6) + apart * rng.normal(size=(3, 6))
    weights /= 2 * np.abs(weights).sum(1, keepdims=True)
    center = 0.1 * rng.normal() + 0.05 * apart * rng.normal(size=3)
    x = np.vstack([list(itertools.product((-1, 1), repeat=6)), rng.uniform(-1, 1, (1000, 6))])
    return FACES @ center - np.abs(FACES @ weights).sum(1), center + x @ weights.T


def orthant_vertices(floors):
    """By Qhull, from a point deep inside each orthant."""
    found = []
    for signs in itertools.product((-1, 1), repeat=3):
        a, b = -np.vstack([FACES, np.diag(signs)]), -np.r_[floors, 0, 0, 0]
        ball = linprog([0, 0, 0, -1], np.c_[a, np.linalg.norm(a, axis=1)], b, bounds=(None, None))
        if ball.x[3] > 1e-6:
            found.append(HalfspaceIntersection(np.c_[a, -b], ball.x[:3]).intersections)
    return np.vstack(found)


def excess(rows, points):
    return np.c_[points, np.maximum(points, 0)] @ rows[:, :6].T - rows[:, 6]


@pytest.mark.parametrize("seed", range(3))
def test_rows_hold_at_all_vertices_and_touch_one(hull, seed):
    floors, _ = octahedron(seed)
    worst = excess(hull(floors), orthant_vertices(floors)).max(0)
    assert len(worst) >= 10 and (worst <= 0).all() and (worst > -1e-9).all()


@pytest.mark.parametrize("apart", [1, 1e-3, 1e-6, 1e-12, 0])
@pytest.mark.parametrize("seed", range(2))
def test_rows_hold_at_sampled_points_however_close_the_neurons(hull, seed, apart):
    floors, points = octahedron(seed, apart)
    assert (excess(hull(floors), points) <= 0).all()


def test_an_empty_octahedron_has_no_rows(hull):
    assert hull(np.full(len(FACES), 0.1)).shape == (0, 7)


def test_the_wrap_gains_most_of_what_the_exact_hull_does_from_above():
    pytest.importorskip("cdd")
    rng, gains = np.random.default_rng(0), np.zeros(2)
    for seed in range(3):
        floors, _ = octahedron(seed)
        lo, hi, unit = floors[-6:-3], -floors[-3:], np.eye(3)
        slope = hi / (hi - lo)
        triangles = np.r_[
            np.c_[unit, -unit, 0 * lo], np.c_[0 * unit, -unit, 0 * lo], np.c_[-np.diag(slope), unit, -slope * lo]
        ]
        base = np.r_[triangles, np.c_[-FACES, 0 * FACES, -floors]]
        systems = base, np.r_[base, wrap(floors)], np.r_[base, exact(floors)]
        points = orthant_vertices(floors)
        for weights in np.r_[rng.normal(size=(10, 3)), -rng.random((10, 3))]:
            cost = np.r_[-slope * weights, weights]
            plain, wrapped, best = (linprog(cost, s[:, :6], s[:, 6], bounds=(None, None)).fun for s in systems)
            truth = (np.c_[points, np.maximum(points, 0)] @ cost).min()
            assert plain - 1e-7 <= wrapped <= truth + 1e-7
            assert best == pytest.approx(truth, abs=2e-3)
            gains += (weights < 0).all() * np.array([wrapped - plain, best - plain])
    assert gains[0] > 0.7 * gains[1] > 0


def test_constraints_hold_on_the_network_and_raise_the_root(hull):
    layers = random_layers(0, (10, 12, 8, 1))
    prover, root = prover_of(layers, 0, steps=300, box_cuts=False, tighten=False)
    separator, system = Separator(prover, root, hull), prover.solver.system
    gamma = separator.separate(root, 6) @ root.duals.gamma
    raised = prover.bounded(root._replace(duals=root.duals._replace(gamma=gamma)), 100, 0.1)
    assert raised.bound[0] > root.bound[0] + 0.005

    xi = np.clip(np.random.default_rng(0).uniform(-2, 2, (10, 3000)), -1, 1)
    generators, neurons = np.vstack([xi, np.zeros((system.size, 3000))]), system.neurons
    for _ in system.blocks:
        z = narrowed(system.rows, np.arange(system.width)) @ generators
        inputs = neurons.center + neurons.radius * z
        generators[10:] = (np.maximum(inputs, 0) - neurons.slope * inputs - neurons.middle) / neurons.half
    assert (np.abs(generators) <= 1).all()
    assert (violations(prover.solver.constraints, z, generators[10:]) <= 0).all()


def test_too_few_neurons_make_no_group():
    prover, root = prover_of(random_layers(0, (3, 2, 1)), 0)
    constrain(Separator(prover, root, wrap), root)
    assert len(prover.solver.constraints.limits) == 0
