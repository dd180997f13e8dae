"""Certified radii and curves: against closed forms, and against verifiers that are slow or in doubt on purpose."""

import math

import keras
import numpy as np
import pytest

from keras_mnbab import Radius, Result, Status, Verifier
from keras_mnbab.backend.clock import Clock
from keras_mnbab.evaluation import progress
from keras_mnbab.radius import bracket, sweep
from keras_mnbab.results import TIMED_OUT


@pytest.fixture(scope="module")
def diamond():
    """Class 1 where `|a| + |b| < 1`. From a point inside, the nearest exit is `(1 - |a| - |b|) / 2` away."""
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(4, "relu"), keras.layers.Dense(1)])
    model.set_weights([np.array([[1, -1, 0, 0], [0, 0, 1, -1]]), np.zeros(4), -np.ones((4, 1)), np.ones(1)])
    return Verifier(model)


@pytest.mark.parametrize(
    ("x", "clip", "distance"), [([0, 0], None, 0.5), ([0.25, -0.5], None, 0.125), ([0, 0], ([-2, 0], [2, 0.25]), 0.75)]
)
def test_the_bracket_closes_on_the_true_distance(diamond, x, clip, distance):
    radius = diamond.radius(x, 1, clip, tolerance=1e-3)
    assert 0.999 * radius.upper <= radius.lower < distance <= radius.upper
    assert diamond.predict(radius.counterexample) <= 0
    assert np.abs(radius.counterexample - x).max() <= radius.upper


def test_a_misclassified_sample_has_radius_zero(diamond):
    radius = diamond.radius([1, 1], 1)
    assert (radius.lower, radius.upper, radius.status(0)) == (0, 0, "falsified")
    assert diamond.accuracy_curve([[1, 1]], [1], [0.5]).radii[0].upper == 0


def test_a_sample_that_is_safe_on_the_whole_range_has_no_finite_radius(diamond):
    radius = diamond.radius([0, 0], 1, clip=(-0.25, 0.25))
    assert (radius.lower, radius.upper, radius.counterexample) == (math.inf, math.inf, None)


def test_no_time_claims_nothing(diamond):
    radius = diamond.radius([0, 0], 1, timeout=0)
    assert (radius.lower, radius.upper, radius.status(0.1)) == (0, math.inf, "unknown")


def test_several_inputs_keep_their_structure():
    inputs = {"a": keras.Input((1,), name="a"), "b": keras.Input((1,), name="b")}
    verifier = Verifier(keras.Model(inputs, inputs["a"] - inputs["b"]))
    radius = verifier.radius({"a": [2], "b": [1]}, 1)
    assert radius.lower < 0.5 <= radius.upper < 0.51
    assert radius.counterexample["a"] <= radius.counterexample["b"]
    curve = verifier.accuracy_curve({"a": [[2], [4]], "b": [[1], [1]]}, [1, 1], [0.25, 1, 2])
    assert curve.verified_accuracy.tolist() == [1, 0.5, 0]
    assert all(radius.counterexample["a"] <= radius.counterexample["b"] for radius in curve.radii)


def test_the_curve_is_the_distribution_of_true_distances(diamond):
    x = np.random.default_rng(0).uniform(-0.7, 0.7, (30, 2)).astype("float32")
    curve = diamond.accuracy_curve(x, np.ones(30), [0.3, 0, 0.1, 0.2, 0.6])
    expected = ((1 - np.abs(x).sum(1)) / 2 > curve.epsilons[:, None]).mean(1)
    assert curve.epsilons.tolist() == [0, 0.1, 0.2, 0.3, 0.6]
    assert curve.verified_accuracy.tolist() == curve.adversarial_accuracy.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("asked", "long", "shown"), [(True, math.inf, True), (False, 0, False), (None, 0, True), (None, math.inf, False)]
)
def test_a_bar_shows_on_request_or_once_the_work_is_long(diamond, capsys, monkeypatch, asked, long, shown):
    monkeypatch.setattr(progress, "LONG", long)
    diamond.accuracy_curve([[0, 0]], [1], [0.1, 0.2], progress=asked)
    assert ("2/2" in capsys.readouterr().err) == shown
    diamond.radius([0, 0], 1, progress=asked)
    assert ("radius" in capsys.readouterr().err) == shown


@pytest.mark.parametrize("epsilons", [[], [-1, 1], [[0.1, 0.2]], [math.nan]])
def test_bad_epsilons_are_refused(diamond, epsilons):
    with pytest.raises(ValueError, match="`epsilons`"):
        diamond.accuracy_curve([[0, 0]], [1], epsilons)


@pytest.mark.parametrize("tolerance", [0, 1, [0.1, 0.2], "tight"])
def test_a_bad_tolerance_is_refused(diamond, tolerance):
    with pytest.raises(ValueError, match="`tolerance`"):
        diamond.radius([0, 0], 1, tolerance=tolerance)


def answer(epsilon, distance):
    return Result(Status.VERIFIED) if epsilon < distance else Result(Status.FALSIFIED, np.array([epsilon]))


def test_hard_radii_get_more_time_only_after_the_easy_ones():
    allowances = []

    def decide(epsilon, timeout):
        allowances.append(timeout)
        is_hard = abs(epsilon - 0.3) < 0.05 and timeout < 10
        return Result(Status.UNKNOWN, reason=TIMED_OUT) if is_hard else answer(epsilon, 0.3)

    radius = bracket(decide, np.zeros(1), math.inf, 0.01, Clock(), lambda: None)
    assert 0.297 <= radius.lower < 0.3 <= radius.upper <= 0.304
    assert allowances[1:] == sorted(allowances[1:])


def test_a_model_on_which_every_proof_is_slow_soon_gets_more_time():
    asked = []

    def decide(epsilon, timeout):
        asked.append(epsilon)
        return (
            Result(Status.UNKNOWN, reason=TIMED_OUT) if 1e-6 < epsilon < 0.3 and timeout < 3 else answer(epsilon, 0.3)
        )

    assert bracket(decide, np.zeros(1), math.inf, 0.01, Clock(), lambda: None).lower > 0.29
    assert min(asked[1:]) > 0.01


@pytest.mark.parametrize(("low", "high"), [(0.2, 0.4), (0.005, 0.4), (-1, 0.4), (0.2, math.inf), (-1, math.inf)])
def test_radii_that_no_time_decides_stay_inside_the_bracket(low, high):
    def decide(epsilon, _):
        return Result(Status.UNKNOWN, reason="rounding") if low < epsilon < high else answer(epsilon, 0.3)

    radius = bracket(decide, np.zeros(1), math.inf, 0.01, Clock(), lambda: None)
    assert low / 2 <= radius.lower <= max(low, 0)
    assert high <= radius.upper <= 2 * high


def test_a_sweep_asks_each_sample_about_few_radii():
    distances, epsilons, asked = np.linspace(0.01, 0.99, 20), np.linspace(0, 1, 31), []

    def decide_all(samples, epsilon, _):
        asked.extend(samples)
        return [answer(epsilon, distances[sample]) for sample in samples]

    radii = sweep(decide_all, np.zeros((20, 1)), epsilons, Clock(), lambda: None)
    assert np.bincount(asked).max() == 5
    for radius, distance in zip(radii, distances, strict=True):
        assert [radius.status(epsilon) for epsilon in epsilons] == [answer(e, distance).status for e in epsilons]


def test_an_empty_bracket_implies_no_verdict():
    assert Radius().status(0) == "unknown"
