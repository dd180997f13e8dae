"""Verdicts just either side of the true minimum, with the attack off, where the quick campaign does not reach."""

from functools import cache

import numpy as np
import pytest
from networks import above, engine_of, exact_minimum, model_of, prover_of, random_layers
from scipy.optimize import linprog

from keras_mnbab.search import leaves

GAP = 1e-4


@cache
def problem(seed, sizes):
    layers = random_layers(seed, sizes)
    return layers, exact_minimum(layers)


def assert_agrees(layers, minimum, gap=GAP, radius=1.0, **options):
    """Returns how many subproblems the proof took."""
    engine, sizes = engine_of(layers, **options), (len(layers[0][0]), len(layers[-1][1]))
    holds, fails = (engine.decide(above(minimum + side * gap, *sizes, radius), 120) for side in (-1, 1))
    assert (holds.status, fails.status) == ("verified", "falsified")
    assert 0 < holds.lower_bound <= 1.05 * gap
    assert holds.upper_bound >= 0.95 * gap
    assert fails.lower_bound <= -0.95 * gap
    assert np.abs(fails.counterexample).max() <= radius
    assert model_of(layers).run(fails.counterexample[None]).max() <= minimum + gap
    return holds.subproblems


def test_exact_hulls():
    pytest.importorskip("cdd")
    assert assert_agrees(*problem(3, (4, 4, 3, 1)), hulls="cdd", box_cuts=False, tighten=False) > 0


@pytest.mark.parametrize("seed", range(3))
def test_trees_large_enough_to_get_new_constraints(seed):
    assert_agrees(*problem(seed, (8, 14, 12, 1)), box_cuts=False, tighten=False, branching="babsr")


def test_splitting_three_inputs():
    assert_agrees(*problem(1, (3, 16, 16, 2)))


@pytest.mark.parametrize(("sizes", "options"), [((6, 8, 8, 1), {}), ((5, 6, 6, 2), {"box_cuts": False})])
def test_the_compiled_path(compiled_path, sizes, options):
    assert assert_agrees(*problem(2, sizes), **options) > 0


@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.parametrize("part", ["inputs", "hidden", "outputs"])
@pytest.mark.parametrize("sizes", [(5, 7, 6, 1), (2, 16, 16, 1)])
def test_verdicts_do_not_depend_on_scale(scale, part, sizes):
    ((w1, b1), (w2, b2), (w3, b3)), minimum = problem(1, sizes)
    if part == "inputs":
        assert_agrees([(w1 / scale, b1), (w2, b2), (w3, b3)], minimum, radius=scale)
    elif part == "hidden":
        assert_agrees([(w1 * scale, b1 * scale), (w2 / scale, b2), (w3, b3)], minimum)
    else:
        assert_agrees([(w1, b1), (w2, b2), (w3 * scale, b3 * scale)], minimum * scale, GAP * scale)


@pytest.mark.parametrize("sizes", [(4, 6, 5, 2), (2, 16, 16, 2)])
def test_output_bounds_close_in_on_the_exact_range(sizes):
    *hidden, (kernel, bias) = layers = random_layers(5, sizes)
    least, most = (
        np.array([sign * exact_minimum([*hidden, (sign * kernel[:, [i]], sign * bias[[i]])]) for i in range(2)])
        for sign in (1, -1)
    )
    engine, box = engine_of(layers), (-np.ones(sizes[0]), np.ones(sizes[0]))
    low, high = engine.output_bounds(*box, 0)
    assert (low <= least + 1e-6).all() and (high >= most - 1e-6).all()
    np.testing.assert_allclose(engine.output_bounds(*box, 120), [least, most], atol=2e-5)


@pytest.mark.parametrize("function", ["sigmoid", "tanh", "gelu", "silu", "elu", "softplus"])
@pytest.mark.parametrize("sizes", [(2, 3, 3, 1), (2, 10, 10, 1)], ids=["splits neurons", "splits inputs"])
def test_smooth_networks_agree_with_a_fine_grid(function, sizes):
    layers = [(2 * kernel, bias) for kernel, bias in random_layers(4, sizes)]
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 301)] * 2), -1).reshape(-1, 2)
    minimum, engine = model_of(layers, function).run(grid).min(), engine_of(layers, function)
    assert engine.decide(above(minimum - 2e-3, 2), 120).status == "verified"
    assert engine.decide(above(minimum + 1e-4, 2), 120).status == "falsified"


@pytest.mark.parametrize("seed", range(8))
def test_a_program_s_duals_prove_its_value_while_neurons_are_still_unstable(monkeypatch, seed):
    prover, root = prover_of(random_layers(seed, (3, 5, 5, 5, 1)), 100, steps=1, box_cuts=False, tighten=False)
    values, middle, reach = [], (root.lo + root.hi) / 2, (root.hi - root.lo) / 2
    monkeypatch.setattr(leaves, "linprog", lambda *a, **k: values.append(found := linprog(*a, **k)) or found)
    bound = leaves.solve_leaf(prover, root._replace(lo=middle - 0.7 * reach, hi=middle + 0.7 * reach))
    assert not values[0].success or bound == pytest.approx(values[0].fun, abs=1e-6)
