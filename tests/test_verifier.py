import re
from fractions import Fraction

import keras
import numpy as np
import pytest

from keras_mnbab import Report, Result, Status, UnsupportedModelError, Verifier
from keras_mnbab.search.engine import Engine


def linear(kernel, activation=None, dtype="float32"):
    kernel = np.array(kernel, dtype)
    layer = keras.layers.Dense(kernel.shape[1], activation, use_bias=False, dtype=dtype)
    model = keras.Sequential([keras.Input(kernel.shape[:1], dtype=dtype), layer])
    model.set_weights([kernel])
    return model


@pytest.fixture(scope="module")
def largest():
    """Classifies by the largest of three inputs."""
    return Verifier(linear(np.eye(3), "softmax"))


@pytest.fixture(scope="module")
def mirror():
    """y = (x, -x)."""
    return Verifier(linear([[1, -1]]))


X = np.array([0.75, 0.25, 0.0])


def test_verify_brackets_the_margin_between_logits(largest):
    result = largest.verify(X, 0, epsilon=0.125)
    assert (result.status, result.counterexample, result.reason) == ("verified", None, "")
    assert 0 < result.lower_bound <= 0.25 <= result.upper_bound


@pytest.mark.parametrize("epsilon", [0.25, 0.3])
def test_a_counterexample_lies_in_the_region_and_a_tie_counts(largest, epsilon):
    result = largest.verify(X, 0, epsilon)
    assert result.status == "falsified"
    assert (result.counterexample.dtype, result.counterexample.shape) == (np.float32, (3,))
    assert np.abs(result.counterexample - X).max() <= epsilon
    outputs = largest.predict(result.counterexample)
    assert outputs[0] <= outputs[1:].max()


def test_a_float64_counterexample_is_within_the_exact_radius():
    result = Verifier(linear([[1]], dtype="float64")).verify([-0.1], 0, epsilon=0.3)
    assert 0 <= Fraction(result.counterexample[0]) <= Fraction(-0.1) + Fraction(0.3)


def test_a_radius_for_each_feature_and_clip_narrow_the_region(largest):
    assert largest.verify(X, 0, epsilon=[0, 0.4, 0.4]).status == "verified"
    assert largest.verify(X, 0, epsilon=[0.2, 0.4, 0]).status == "falsified"
    assert largest.verify(X, 0, epsilon=9, clip=([0.6, 0, 0], [1, 0.5, 0.5])).status == "verified"
    assert largest.verify(X, 0, epsilon=9, clip=([0.6, 0, 0], None)).status == "falsified"


def test_data_that_leaves_clip_only_by_rounding_is_accepted(largest):
    assert largest.verify(np.float32([0.1, 0, 0]), 0, epsilon=0.01, clip=(0, 0.1)).status == "verified"


def test_a_single_sigmoid_output_takes_labels_0_and_1():
    report = Verifier(linear([[1]], "sigmoid")).evaluate([[1], [-1], [0.25], [1]], [[1], [0], [1], [0]], epsilon=0.5)
    assert [result.status for result in report.results] == ["verified", "verified", "falsified", "falsified"]
    assert report.correct == (True, True, True, False)


@pytest.mark.parametrize("y", [[0, 0, 1, 0], np.eye(3)[[0, 0, 1, 0]]])
def test_evaluate_counts_each_kind_of_sample(largest, y):
    report = largest.evaluate([X, [0.5, 0.4, 0], X, [1, 1, 0]], y, epsilon=0.125)
    assert (report.accuracy, report.verified_accuracy, report.adversarial_accuracy) == (0.5, 0.25, 0.25)


def test_prove_reads_probabilities_after_a_softmax(largest):
    assert largest.prove(X - 0.1, X + 0.1, lambda y: y[0] > y[1:]).status == "verified"
    assert largest.prove(X - 0.1, X + 0.1, lambda y: y[0] < 0.6).status == "verified"
    assert largest.prove(X - 0.1, X + 0.1, lambda y: y[0] > 0.6).status == "falsified"


def test_prove_joins_inequalities_and_minds_strictness(mirror):
    assert mirror.prove(-1, 1, lambda y: ((y[0] < 0.5) | (y[1] < 0.5)) & (y[0] < 2)).status == "verified"
    assert mirror.prove(-1, 1, lambda y: y[0] < 1).counterexample.tolist() == [1]
    assert mirror.prove(-1, 1, lambda y: y[0] <= 1).status != "falsified"


def test_a_condition_that_ignores_the_outputs_is_still_answered(mirror):
    assert mirror.prove(-1, 1, lambda y: y[0] >= y[0]).status == "verified"
    assert mirror.prove(-1, 1, lambda y: y[0] > y[0]).status == "falsified"


def test_rounding_a_constant_cannot_make_a_counterexample(mirror):
    assert mirror.prove(0, 1, lambda y: y[0] - 1e-30 < 1).status == "unknown"
    assert mirror.prove(1, 1, lambda y: y[0] + 1e-30 * y[1] < 1).status == "unknown"


def test_output_bounds_come_in_the_outputs_shape(mirror):
    low, high = mirror.output_bounds([-1], [2])
    assert np.all((low <= [-1, -2]) & (high >= [2, 1]))
    np.testing.assert_allclose([low, high], [[-1, -2], [2, 1]], atol=1e-4)


@pytest.fixture
def two_boxes(tmp_path):
    def write(unsafe):
        path = tmp_path / "boxes.vnnlib"
        path.write_text(
            "(declare-const X_0 Real)(declare-const Y_0 Real)(declare-const Y_1 Real)"
            f"(assert (or (and (>= X_0 -2) (<= X_0 -1)) (and (>= X_0 1) (<= X_0 3))))(assert {unsafe})"
        )
        return path

    return write


def test_a_union_of_boxes_is_searched_box_by_box(mirror, two_boxes):
    assert mirror.verify_vnnlib(two_boxes("(and (<= Y_0 0.5) (<= Y_1 0.5))")).status == "verified"
    assert 2.5 <= mirror.verify_vnnlib(two_boxes("(>= Y_0 2.5)")).counterexample[0] <= 3


def test_a_hard_box_leaves_time_for_the_next_and_then_gets_the_rest(mirror, two_boxes, monkeypatch):
    deadlines = []

    def decide(self, query, timeout, spent, proof):
        deadlines.append(timeout)
        if query.lower[0] < 0:
            return Result(Status.UNKNOWN, lower_bound=-1, subproblems=5, seconds=timeout, reason="timed out")
        return Result(Status.VERIFIED, lower_bound=1, subproblems=1, seconds=spent + 1)

    monkeypatch.setattr(Engine, "decide", decide)
    result = mirror.verify_vnnlib(two_boxes("(>= Y_0 9)"), timeout=1000)
    assert deadlines == pytest.approx([500, 1000, 1000], rel=0.05)
    assert (result.status, result.reason, result.lower_bound, result.subproblems) == ("unknown", "timed out", -1, 11)


def test_the_history_of_a_union_bounds_the_whole_property(mirror, two_boxes, monkeypatch):
    def decide(self, query, timeout, spent, proof):
        now = (1, 1, 5) if query.lower[0] < 0 else (2, 2, 3)
        return Result(Status.VERIFIED, None, *now[1:], seconds=now[0], history=(now,))

    monkeypatch.setattr(Engine, "decide", decide)
    assert mirror.verify_vnnlib(two_boxes("(>= Y_0 9)")).history == ((1, -np.inf, 5), (2, 1, 3))


def test_several_inputs_and_outputs_keep_their_structure():
    a, b = keras.Input((2,), name="a"), keras.Input((2,), name="b")
    verifier = Verifier(keras.Model([a, b], [a + b, a - b]))
    low, high = verifier.output_bounds({"b": 1, "a": [0, 1]}, [2, 1])
    np.testing.assert_allclose([low, high], [[[1, 2], [-1, 0]], [[3, 3], [1, 1]]], atol=1e-4)
    first, second = verifier.prove(0, 1, lambda y: y[1][0] < 0.5).counterexample
    assert first[0] - second[0] >= 0.5
    with pytest.raises(ValueError, match="Use `prove`"):
        verifier.verify([[0, 0], [0, 0]], 0, epsilon=0.1)


def test_a_classifier_with_several_inputs_takes_a_radius_for_each():
    a, b = keras.Input((2,), name="a"), keras.Input((2,), name="b")
    verifier, x = Verifier(keras.Model([a, b], a + 10 * b)), {"a": [1, 0], "b": [0, 0]}
    assert verifier.verify(x, 0, epsilon={"a": 0.25, "b": 0}).status == "verified"
    assert verifier.verify(x, 0, epsilon=0.25).status == "falsified"


def test_open_sizes_come_from_the_data():
    verifier = Verifier(keras.Sequential([keras.Input((None, 2)), keras.layers.GlobalAveragePooling1D()]))
    for steps in (1, 3):
        assert verifier.verify([[1, 0]] * steps, 0, epsilon=0.75).counterexample.shape == (steps, 2)
    assert verifier.output_bounds(0, np.ones((4, 2)))[1] == pytest.approx([1, 1], abs=1e-4)
    with pytest.raises(ValueError, match="open input shape"):
        verifier.output_bounds(0, 1)


def test_answers_follow_the_models_weights():
    model = linear([[1, -1]])
    verifier = Verifier(model)
    assert verifier.verify([1], 0, epsilon=0.5).status == "verified"
    model.set_weights([np.float32([[-1, 1]])])
    assert verifier.verify([1], 0, epsilon=0.5).status == "falsified"


@pytest.mark.parametrize("steps", [3, None])
def test_an_unsupported_model_fails_at_construction(steps):
    with pytest.raises(UnsupportedModelError, match="memory"):
        Verifier(keras.Sequential([keras.Input((steps, 2)), keras.layers.SimpleRNN(2, name="memory")]))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": [np.nan, 0, 0]}, "`x` must be finite. Received: nan at index [0]"),
        ({"x": "image.png"}, "`x` must be a number or an array"),
        ({"x": [1j, 0, 0]}, "`x` must be a number or an array"),
        ({"x": np.zeros((2, 3))}, "one sample of shape (3,). Received shape: (2, 3)"),
        ({"x": X * 255, "clip": (0, 1)}, "within `clip`, [0, 1]. Received: 191.25"),
        ({"label": 3}, "from 0 to 2. Received: 3"),
        ({"label": -1}, "from 0 to 2. Received: -1"),
        ({"label": 0.5}, "regression"),
        ({"label": [0.5, 0.5, 0]}, "a single 1"),
        ({"label": [1, 0]}, "one-hot row of length 3"),
        ({"epsilon": -0.1}, "0 or more"),
        ({"epsilon": np.inf}, "finite"),
        ({"epsilon": [0.1, 0.1]}, "broadcast"),
        ({"clip": (1, 0)}, "must not exceed"),
        ({"clip": 1}, "a pair"),
        ({"clip": np.array(1)}, "a pair"),
        ({"timeout": -1}, "0 or more"),
        ({"timeout": np.nan}, "NaN"),
    ],
)
def test_bad_arguments_are_named(largest, change, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        largest.verify(**{"x": X, "label": 0, "epsilon": 0.1, **change})


def test_bad_data_sets_and_boxes_are_named(largest):
    with pytest.raises(ValueError, match="empty"):
        largest.evaluate(np.zeros((0, 3)), [], epsilon=0.1)
    with pytest.raises(ValueError, match="2 class indices"):
        largest.evaluate([X, X], [0], epsilon=0.1)
    with pytest.raises(ValueError, match=r"1\.0 above 0\.5 at feature 2"):
        largest.prove([0, 0, 1], 0.5, lambda y: y[0] > 0)


def test_results_read_well_and_have_no_truth_value():
    late = Result(Status.UNKNOWN, None, -0.123456, 2, 40, 1.5, "timed out")
    assert repr(late) == "Result(unknown: timed out, margin in [-0.1235, 2], subproblems=40, seconds=1.500)"
    assert repr(Report((late, Result(Status.FALSIFIED)), (True, False))) == (
        "Report(0 verified, 1 falsified, 1 unknown; accuracy=50.0%, verified_accuracy=0.0%, adversarial_accuracy=50.0%)"
    )
    with pytest.raises(TypeError, match="status"):
        bool(late)
