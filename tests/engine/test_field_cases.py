"""Kinds of fault that users of verifiers have met, through the public interface."""

import itertools

import keras
import numpy as np
import pytest
from networks import above, engine_of, exact_minimum, random_layers

from keras_mnbab import UnsupportedModelError, Verifier
from keras_mnbab.backend import HOST
from keras_mnbab.bounds import solver


def dense(*layers, head=None, dtype="float32"):
    activations = ["relu"] * (len(layers) - 1) + [head]
    stack = [keras.layers.Dense(len(bias), a, dtype=dtype) for (_, bias), a in zip(layers, activations, strict=True)]
    model = keras.Sequential([keras.Input((len(layers[0][0]),)), *stack])
    model.set_weights([np.array(array, "float32") for layer in layers for array in layer])
    return model


@pytest.fixture(scope="module")
def identity():
    return Verifier(dense(([[1]], [0])), attack=False)


def test_either_order_of_a_disjunction(identity):
    assert identity.prove([0], [1], lambda y: (y[0] < 0.5) & (y[0] > -1)).status == "falsified"
    assert identity.prove([0], [1], lambda y: (y[0] > -1) & (y[0] < 0.5)).status == "falsified"


def test_a_tiny_box_and_a_huge_weight():
    assert Verifier(dense(([[1e7]], [0])), attack=False).prove([0], [1e-6], lambda y: y[0] < 5).status == "falsified"


def test_rows_that_are_needed_together():
    verifier = Verifier(dense(([[1, -1]], [0, 0])), attack=False)
    assert verifier.prove([-1], [1], lambda y: ((y[0] < 0.5) | (y[1] < 0.5)) & (y[0] < 2)).status == "verified"
    assert verifier.prove([-1], [1], lambda y: (y[0] < 0.5) | (y[1] < -0.6)).status == "falsified"


def test_a_witness_at_an_edge_lies_inside_the_exact_box(identity):
    for condition in (lambda y: y[0] < 0.29999995, lambda y: y[0] > 0.10000002):
        witness = identity.prove([0.1], [0.3], condition).counterexample
        assert witness.dtype == np.float32 and 0.1 <= float(witness[0]) <= 0.3


def test_a_tie_is_a_violation():
    model = dense(([[1, 1], [2, 2]], [0, 0]))
    result = Verifier(model, attack=False).verify([0.5, 0.5], 0, 0.1)
    assert result.status == "falsified" and np.ptp(model(result.counterexample[None])) == 0


def test_equality(identity):
    assert identity.prove([0], [1], lambda y: y[0] < 1.00005).status == "verified"
    assert identity.prove([0], [1], lambda y: y[0] < 1).status == "falsified"
    assert identity.prove([0], [1], lambda y: y[0] >= 0).status == "verified"
    assert identity.prove([-1e-30], [1], lambda y: y[0] >= 0).status == "falsified"
    unclear = identity.prove([0], [1], lambda y: y[0] <= 1)
    assert unclear.status == "unknown" and "rounding" in unclear.reason


def test_a_counterexample_without_the_attack():
    result = Verifier(dense(([[1]], [0]), ([[1]], [-0.5])), attack=False).prove([-1], [1], lambda y: y[0] < 0)
    assert result.status == "falsified" and result.counterexample[0] >= 0.5


def test_the_range_of_an_absolute_value():
    verifier = Verifier(dense(([[1, -1]], [0, 0]), ([[1], [1]], [0])))
    np.testing.assert_allclose(verifier.output_bounds([-1], [1]), [[0], [1]], atol=1e-9)
    assert verifier.prove([-1], [1], lambda y: y[0] >= 0).status == "verified"


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_the_exact_range_of_each_pooling_window(layout):
    shape = (4, 4, 2) if layout == "channels_last" else (2, 4, 4)
    verifier = Verifier(keras.Sequential([keras.Input(shape), keras.layers.MaxPooling2D(2, data_format=layout)]))
    lower = np.random.default_rng(0).normal(size=shape)
    exact = [verifier.predict(side) for side in (lower, lower + 1)]
    np.testing.assert_allclose(verifier.output_bounds(lower, lower + 1, timeout=5), exact, atol=1e-5)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_padding_never_wins_a_pool_over_a_box(layout):
    pool = keras.layers.MaxPooling2D(3, 2, "same", data_format=layout)
    verifier = Verifier(keras.Sequential([keras.Input((3, 4, 3)), pool]))
    assert verifier.prove(-3, -2, lambda y: (y > -3.01) & (y < -1.99)).status == "verified"


def test_hidden_cancellation_is_never_verified():
    model = dense(([[1]], [2**24]), ([[1]], [-(2**24)]))  # x + 2^24 - 2^24: exactly x, but 0 in float32
    assert Verifier(model).prove([0.75], [1], lambda y: y[0] > 0.5).status == "falsified"
    result = Verifier(model).prove([0.75], [1], lambda y: y[0] < 1.1)
    assert result.status == "unknown" and "rounding" in result.reason


def test_half_precision_needs_a_wider_margin():
    def prove(dtype, limit):
        return Verifier(dense(([[1]], [0]), dtype=dtype)).prove([0], [1], lambda y: y[0] < limit).status

    assert prove("float32", 1.0005) == prove("mixed_float16", 1.1) == "verified"
    assert prove("mixed_float16", 1.0005) == "unknown"


def test_overflow_and_underflow_in_the_model_are_never_verified():
    for dtype, scale in [("mixed_float16", 1e3), ("float32", 1e30), ("mixed_float16", 1e-4), ("float32", 1e-30)]:
        model = dense(([[scale]], [0]), ([[scale]], [0]), ([[1 / scale]], [0]), ([[1 / scale]], [0]), dtype=dtype)
        assert not 0.5 < float(model(np.ones((1, 1)))[0, 0]) < 3  # exactly, it is the identity
        try:
            status = Verifier(model).prove([1], [2], lambda y: (y[0] > 0.5) & (y[0] < 3)).status
        except UnsupportedModelError:
            status = "refused"
        assert status != "verified"


@pytest.mark.parametrize("function", ["relu", None])
def test_underflow_in_our_own_float64_is_never_verified(function):
    scales = [1e-200, 1e-200, 1e200, 1e200]  # exactly, the identity; in float64, zero
    stack = [keras.layers.Dense(1, function, use_bias=False, dtype="float64") for _ in scales]
    model = keras.Sequential([keras.Input((1,), dtype="float64"), *stack])
    model.set_weights([np.full((1, 1), scale) for scale in scales])
    try:
        status = Verifier(model).prove([1], [2], lambda y: y[0] < 0.5, timeout=5).status
    except ValueError:
        status = "refused"
    assert status != "verified"


def test_a_box_past_the_range_of_float32_is_never_verified(identity):
    result = identity.prove([-1e300], [1e300], lambda y: y[0] < 1e305, timeout=5)
    assert result.status == "unknown" and "range" in result.reason


def test_probabilities_are_the_real_outputs():
    verifier = Verifier(dense(([[1, 0, -1]], [2, 0, 0]), head="softmax"), attack=False)
    low, high = (verifier.predict([x]) for x in (0, 1))  # p0 rises with x, and p1 and p2 fall
    for condition, margin in [
        (lambda p: p[0] > p[1], low[0] - low[1]),
        (lambda p: p[0] > 0.78, low[0] - 0.78),
        (lambda p: p[0] > 0.79, low[0] - 0.79),
        (lambda p: p[1] + 2 * p[2] > 0.08, high[1] + 2 * high[2] - 0.08),
        (lambda p: p[2] > p[0], high[2] - high[0]),
    ]:
        result = verifier.prove([0], [1], condition)
        assert result.status == ("verified" if margin > 0 else "falsified")
        assert result.lower_bound - 1e-6 <= margin <= result.upper_bound + 1e-6
        assert (result.lower_bound > 0) == (margin > 0)
    assert verifier.prove([-50], [50], lambda p: (p >= 0) & (p <= 1)).status == "verified"
    np.testing.assert_allclose(verifier.output_bounds([0], [1], 1), np.sort([low, high], axis=0), atol=1e-3)


def test_outputs_that_tie_by_saturating_are_not_verified():
    softmax = Verifier(dense(([[200, 0, 0]], [0, 1, 0]), head="softmax"))  # p1 = e p2, until both are 0 in float32
    assert softmax.prove([0], [0.1], lambda p: p[1] > p[2]).status == "verified"
    assert softmax.prove([0], [1], lambda p: p[1] > p[2]).status == "falsified"
    assert softmax.prove([0], [1], lambda p: p[1] >= p[2]).status == "verified"
    assert softmax.prove([0.1], [1], lambda p: p[0] > p[1:]).status == "verified"
    sigmoids = Verifier(dense(([[30, 30]], [1, 0]), head="sigmoid"))  # both reach 1
    assert sigmoids.prove([0], [0.1], lambda p: p[0] > p[1]).status == "verified"
    assert sigmoids.prove([0], [1], lambda p: p[0] > p[1]).status == "falsified"


def test_a_threshold_on_a_sigmoid():
    verifier = Verifier(dense(([[1]], [0]), head="sigmoid"), attack=False)  # from 0.7311 to 0.8808
    assert verifier.prove([1], [2], lambda p: (p[0] > 0.731) & (p[0] < 0.881)).status == "verified"
    assert verifier.prove([1], [2], lambda p: p[0] > 0.732).status == "falsified"
    assert verifier.prove([1], [2], lambda p: p[0] < 0.88).status == "falsified"
    assert verifier.prove([1], [2], lambda p: p[0] > 0.5).lower_bound == pytest.approx(0.2311, abs=1e-4)
    assert [verifier.verify([1], 1, epsilon).status for epsilon in (0.9, 1.1)] == ["verified", "falsified"]


@pytest.fixture(scope="module")
def hard():
    layers = random_layers(0, (8, 14, 12, 1))
    return layers, above(exact_minimum(layers) - 1e-4, 8)


def test_nan_from_the_bound_routine_proves_nothing(monkeypatch, hard):
    monkeypatch.setattr(solver, "evaluate", lambda *args, real=solver.evaluate: tuple(np.nan * x for x in real(*args)))
    assert engine_of(hard[0]).decide(hard[1], 1).status == "unknown"


@pytest.mark.parametrize("error", [FloatingPointError, np.linalg.LinAlgError, RuntimeError])
@pytest.mark.parametrize("healthy", [0, 3, 10, 30])
def test_a_bounding_step_that_raises_proves_nothing(monkeypatch, hard, healthy, error):
    run, calls = HOST.run, itertools.count()

    def failing(*arguments):
        if next(calls) >= healthy:
            raise error
        return run(*arguments)

    monkeypatch.setattr(HOST, "run", failing)
    with pytest.raises(error):
        engine_of(hard[0]).decide(hard[1], 120)


def test_a_failed_allocation_means_smaller_waves(monkeypatch, hard):
    run, failures = HOST.run, []

    def cramped(function, *records):
        if function is solver.ascend and records[2].below.shape[1] > 8:
            failures.append(function)
            raise MemoryError
        return run(function, *records)

    monkeypatch.setattr(HOST, "run", cramped)
    assert engine_of(hard[0]).decide(hard[1], 120).status == "verified"
    assert failures


def test_a_tiny_memory_limit(hard):
    assert engine_of(hard[0], memory_limit=2**20).decide(hard[1], 120).status == "verified"
    result = engine_of(hard[0], memory_limit=2**10).decide(hard[1], 120)
    assert result.status == "unknown" and "memory" in result.reason
    assert -np.inf < result.lower_bound <= 1e-4 <= result.upper_bound


def test_no_time_means_unknown_and_history_closes_in(hard):
    assert engine_of(hard[0]).decide(hard[1], 0).reason == "timed out"
    result = engine_of(hard[0]).decide(hard[1], 120)
    seconds, lower, upper = np.array(result.history).T
    assert (np.diff(seconds) >= 0).all() and (np.diff(lower) >= 0).all() and (np.diff(upper) <= 0).all()
    assert lower[0] < 0 < lower[-1] == result.lower_bound
