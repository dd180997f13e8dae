"""The branching rules on examples small enough to work by hand."""

import numpy as np
import pytest
from networks import above, engine_of, exact_minimum, prover_of, random_layers

from keras_mnbab.bounds.backsubstitution import Point
from keras_mnbab.bounds.system import Constraints
from keras_mnbab.search.branching import ActiveConstraintScore, BaBSR, CostAdjusted, constraint_sizes, split_costs

# z = x + (0, 0.5, -0.5) on [-1, 1]^3, so the chords' slopes r are (1/2, 3/4, 1/4) and the triangles' heights t are
# (1/2, 3/8, 3/8). The output is -2 y0 - y1 + 4 y2.
THREE = [(np.eye(3), [0, 0.5, -0.5]), (np.array([[-2.0], [-1], [4]]), [0])]


def three():
    prover, root = prover_of(THREE, 0, box_cuts=False, tighten=False)
    return prover, root, prover._radii[0]


def test_babsr():
    prover, root, radius = three()
    # |-min(a, 0) t + min(-r a b, (1 - r) a b)| = |1 + 0|, |3/8 - 1/8|, |0 - 3/2|
    np.testing.assert_allclose(BaBSR()(prover, root)[:, 0] * radius, [1, 0.25, 1.5], rtol=1e-5)


def with_rows(prover, on_inputs, on_outputs):
    """Rows given on the neurons' inputs and outputs."""
    neurons = prover.solver.system.neurons
    on_z = (np.array(on_inputs) + on_outputs * neurons.slope.T) * neurons.radius.T
    return Constraints(np.tile([0, 1, 2], (len(on_z), 1)), on_z, on_outputs * neurons.half.T, np.zeros(len(on_z)))


def test_the_published_active_constraint_score_adds_absolute_values():
    prover, _, _ = three()
    system = prover.solver.system
    constraints = with_rows(prover, [[1, 0, -2], [-1, 0, 0]], np.array([[3, 1, 0], [-3, 0, 0]]))
    activity = constraint_sizes(system, constraints) @ np.array([[2.0], [0.5]])
    np.testing.assert_allclose(activity / system.neurons.half, [[2 * 4 + 0.5 * 4], [2 * 1], [2 * 2]])


def test_acs_weighs_the_gap_and_sees_neurons_that_only_a_constraint_leans_on():
    prover, root, _ = three()
    # Each neuron is at its kink: the first at its triangle's top, the others on the ReLU. Half a height is 1 of eta.
    point = Point(z=np.c_[[0, -0.5, 0.5]], eta=np.c_[[1.0, -1, -1]], mu=np.c_[[-3.0, -1, 2]])
    scores = ActiveConstraintScore()(prover, root._replace(point=point))
    np.testing.assert_allclose(scores[:, 0], [3 * (2 + 0.2), 1 * 0.2, 0], atol=1e-6)

    prover.solver = prover.solver.constrained(with_rows(prover, [[0, 0, 0]], np.array([[0, 0, 1]])))
    priced = root._replace(point=point, duals=root.duals._replace(gamma=np.array([[1e4]])))
    assert ActiveConstraintScore()(prover, priced).argmax() == 2


def test_cost_adjustment_prices_what_is_bounded_again():
    layers = [(np.eye(3), np.zeros(3)), (np.array([[1, -1], [-1, 1], [1, 1]]), [-0.5, -0.5]), (np.ones((2, 1)), [0])]
    prover, root = prover_of(layers, 1)
    system = prover.solver.system
    assert split_costs(system, 0).ravel().tolist() == [1] * 5
    assert split_costs(system, 1).ravel().tolist() == [4, 4, 4, 1, 1]
    assert split_costs(system, 4).ravel().tolist() == [6, 6, 6, 1, 1]
    rule = CostAdjusted(lambda *_: np.c_[[12.0, 6, 0, 3, 1]], split_costs(system, 4))
    assert rule(prover, root).ravel().tolist() == [2, 1, 0, 3, 1]


@pytest.mark.parametrize("score", [0.0, 1.0, np.nan])
def test_any_callable_can_branch_and_none_changes_the_verdict(score):
    layers, calls = random_layers(1, (5, 5, 4, 1)), []

    def rule(prover, subproblems):
        calls.append(subproblems)
        return np.full(subproblems.lo.shape, score)

    engine = engine_of(layers, branching=rule, box_cuts=False, tighten=False, multi_neuron=False)
    assert engine.decide(above(exact_minimum(layers) - 1e-4, 5), 120).status == "verified"
    assert calls
