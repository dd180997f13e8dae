"""Sampled values lie inside every bound."""

import keras
import numpy as np
import pytest
from architectures import random_model
from networks import model_of, network_of, random_layers

from keras_mnbab import Verifier
from keras_mnbab.backend import NUMPY, Budget, computing
from keras_mnbab.bounds import solver
from keras_mnbab.bounds.condense import condense
from keras_mnbab.bounds.deeppoly import DeepPoly
from keras_mnbab.bounds.relaxations import band, chord_slope, image, relax
from keras_mnbab.bounds.statement import goals_of
from keras_mnbab.graph.nodes import activate
from keras_mnbab.graph.smooth import SMOOTH
from keras_mnbab.graph.sources import load, open_source
from keras_mnbab.search.refinement import Refiner
from keras_mnbab.search.translation import Networks


@pytest.mark.parametrize("function", ["relu", *SMOOTH])
def test_relaxations_hold_at_sampled_points(function):
    rng = np.random.default_rng(0)
    lo = np.r_[rng.normal(size=600) * np.repeat([0.1, 2, 10], 200), -3, -3, 3, 0, 0, -1]
    hi = np.r_[lo[:600] + 10 ** rng.uniform(-9, 1.5, 600), 3, -3, 4, 0, 1, 0]
    z = lo + np.linspace(0, 1, 1001)[:, None] * (hi - lo)
    y = activate(function, z)
    slack = 1e-13 * (1 + np.abs(y).max(0) + np.abs(z).max(0)) * (1 + np.abs(z).max(0))
    below, above = relax(function, lo, hi)
    assert all((slope * z + offset <= y + slack).all() for slope, offset in below)
    assert all((slope * z + offset >= y - slack).all() for slope, offset in above)
    for slope, (low, high) in (
        (0, image(function, lo, hi)),
        (s := chord_slope(function, lo, hi), band(function, s, lo, hi)),
    ):
        rest = y - slope * z
        assert ((low - slack <= rest) & (rest <= high + slack)).all()
        assert (high - low <= 1.01 * np.ptp(rest, axis=0) + 1e-4 * (hi - lo + np.ptp(y, axis=0)) + 100 * slack).all(), (
            "and is tight"
        )


def sampled(box, count=400):
    lower, upper = box
    return lower + (upper - lower) * np.clip(np.random.default_rng(0).uniform(-1, 2, (len(lower), count)), 0, 1)


@computing()
def assert_contains_samples(model, radius):
    network, budget = Networks(model, 2**31).real, Budget()
    center = np.random.default_rng(1).normal(size=(network.inputs, 1))
    box = center - radius, center + radius
    values, sums = [sampled(box)], []
    for layer in network.layers:
        sums.append(layer.weights.times(NUMPY, layer.read(values)) + layer.bias)
        values.append(layer.activate(sums[-1]))
    np.testing.assert_allclose(values[-1].T, model.run(values[0].T), atol=1e-3 * (1 + np.abs(values[-1]).max()))

    condensed = condense(network, box, budget, Refiner(network, 4, True, budget))
    for layers in (
        DeepPoly(network, box, budget).layers,
        DeepPoly(network, box, budget, substitute=False).layers,
        condensed.layers,
    ):
        for z, (lo, hi) in zip(sums, layers, strict=True):
            assert ((lo <= z) & (z <= hi)).all()
    rows = np.random.default_rng(2).normal(size=(3, len(values[-1])))
    least = (rows @ values[-1]).min(1)
    assert (DeepPoly(network, box, budget).planes(rows.T[..., None]).least[:, 0] <= least).all()
    ready = solver.Solver(condensed.system, True, budget)
    goals, radii = goals_of(condensed.outputs, rows, condensed.system.width)
    bounds = ready.solve(ready.ask(goals), ready.first_duals(3), 20, 0.3).bound * radii
    assert (bounds <= least).all() and np.isfinite(bounds).all()
    return ready


@pytest.mark.parametrize("seed", range(16))
def test_random_architectures(seed):
    assert_contains_samples(load(open_source(random_model(seed))), (0, 0.02, 0.1, 0.5)[seed % 4])


def test_convolutions_with_no_activation_between_and_a_second_branch():
    keras.utils.set_random_seed(0)
    x = y = keras.Input((6, 6, 2))
    for _ in range(3):
        y = keras.layers.Conv2D(3, 2, bias_initializer="random_normal")(y)
    branches = [keras.layers.Dense(4)(keras.layers.Flatten()(z)) for z in (keras.layers.ReLU()(y), x)]
    assert_contains_samples(load(open_source(keras.Model(x, keras.layers.Add()(branches)))), 0.2)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_network_wide_enough_for_tiles(request, compiled):
    if compiled:
        request.getfixturevalue("compiled_path")
    keras.utils.set_random_seed(0)
    convolutions = [keras.layers.Conv2D(6, 3, activation="relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((36, 36, 1)), *convolutions, keras.layers.Flatten(), keras.layers.Dense(2)])
    ready = assert_contains_samples(load(open_source(model)), 0.1)
    assert ready.work < ready.system.size * ready.system.width / 4


@computing()
def test_rounding_errors_do_not_swamp_a_deep_network():
    model = model_of([(1.4 * kernel, bias) for kernel, bias in random_layers(0, [40] * 30 + [1])])
    assert_contains_samples(model, 1e-4)
    lo, hi = condense(network_of(model), (np.zeros((40, 1)), np.full((40, 1), 1e-6)), Budget()).layers[-1]
    assert hi - lo < 1e-4


def test_every_zoo_model_matches_its_reference_and_contains_its_samples(shared):
    reference = np.load(shared / "zoo" / "reference.npz")
    names = sorted({key.split("/")[0] for key in reference if not key.startswith(("refuse", "lambda"))})
    assert len(names) == 25
    for name in names:
        verifier = Verifier(shared / "zoo" / name)
        x, y = ([reference[key][0] for key in sorted(reference) if key.startswith(f"{name}/{side}")] for side in "xy")

        def given(arrays):
            return arrays if len(arrays) > 1 else arrays[0]

        def flat(outputs):
            parts = (
                outputs.values() if isinstance(outputs, dict) else outputs if isinstance(outputs, list) else [outputs]
            )
            return np.concatenate([np.ravel(part) for part in parts])

        tolerance = 2e-3 if "float16" in name else 2e-5
        for side in verifier.output_bounds(given(x), given(x)):
            np.testing.assert_allclose(flat(side), flat(y), rtol=tolerance, atol=tolerance, err_msg=name)
        low, high = map(flat, verifier.output_bounds(given([a - 0.05 for a in x]), given([a + 0.05 for a in x])))
        rng = np.random.default_rng(0)
        for _ in range(10):
            outputs = flat(verifier.predict(given([a + 0.05 * rng.choice([-1, 1], a.shape) for a in x])))
            assert ((low - tolerance <= outputs) & (outputs <= high + tolerance)).all(), name
