import functools
import operator
from fractions import Fraction

import numpy as np
import pytest

from keras_mnbab import logic
from keras_mnbab.graph.model import Layout, Port
from keras_mnbab.specs import unsafe_formula


def layout(structure="array", **shapes):
    return Layout(tuple(Port(name, shape, np.dtype("float32")) for name, shape in shapes.items()), structure)


FOUR = layout(y=(4,))


def cases(condition, outputs=FOUR):
    return logic.to_cases(logic.expand(unsafe_formula(condition, outputs)), outputs.size)


def meets(case, y):
    values = case.rows @ y + case.offsets
    return np.all(np.where(case.strict, values < 0, values <= 0))


def assert_agrees_with_numpy(condition, outputs):
    """On small whole numbers floats are exact and ties are common, so strictness shows."""
    formula, unsafe = unsafe_formula(condition, outputs), cases(condition, outputs)
    for y in np.random.default_rng(0).integers(-2, 3, (300, outputs.size)).astype(float):
        fails = not np.all(condition(outputs.pack(outputs.split(y))))
        assert any(meets(case, y) for case in unsafe) == fails
        assert logic.holds(formula, y.tolist()) == fails


@pytest.mark.parametrize(
    "condition",
    [
        lambda y: (y[0] > y[1]) & (2 * y[2] - y[3] < 5),
        lambda y: (y[0] >= 1) | ~(y[-1] <= y[1]),
        lambda y: ~((y[0] < 0) & ((y[1] > 0) | (y[2] >= y[3]))),
        lambda y: y[0] > y[1:],
        lambda y: y[2] >= y,
        lambda y: y[2] > y,
        lambda y: (y[:2] > 0) | (y[2:] > 0),
        lambda y: (y[:2] > 0).all() | (y[2:] > 0).any(),
        lambda y: np.any(y[[0, 3]] > 1) & np.all(y < 2),
        lambda y: (y.reshape(2, 2) > 0).any(axis=1),
        lambda y: y.reshape(2, 2).sum(axis=0) <= [1, 0],
        lambda y: y.reshape(1, 2, 2).sum(axis=(0, -1)) <= [1, 0],
        lambda y: y[4:].sum() + y[0].sum() > 0,
        lambda y: np.sum(y) + sum(y[:2]) > np.mean(y),
        lambda y: y @ [1, 2, 3, -1] <= 2,
        lambda y: np.arange(8).reshape(2, 4) @ y >= np.array([-3, 1]),
        lambda y: np.float32(1) - y / 2 > -y * np.array([1, 0, 0.5, 0]),
        lambda y: np.ones(4) > np.float64(0.25) * y + y[::-1],
        lambda y: (y[0] == y[1]) | (y[2] != 0),
        lambda y: True & (y[0] > 0) | np.False_,
        lambda y: y[0] - y[0] >= 0,
    ],
)
def test_cases_are_met_exactly_where_numpy_says_the_condition_fails(condition):
    assert_agrees_with_numpy(condition, FOUR)


def test_several_outputs_arrive_in_the_models_structure():
    assert_agrees_with_numpy(lambda y: y["a"][1] > y["b"][0, 1], layout("dict", a=(2,), b=(2, 2)))
    assert_agrees_with_numpy(lambda y: y[0] <= y[1], layout("list", a=(2,), b=()))


def test_constants_combine_exactly():
    (case,) = cases(lambda y: 1e20 * y[0] + y[0] - 1e20 * y[0] + 1e20 + 1 - 1e20 > 0)
    assert case.rows.tolist() == [[1, 0, 0, 0]]
    assert case.offsets.tolist() == [1]


@pytest.mark.parametrize("tiny", [1e-30, -1e-30])
def test_an_offset_is_rounded_toward_the_larger_unsafe_set(tiny):
    (case,) = cases(lambda y: y[0] + 1 + tiny >= 0)
    assert Fraction(case.offsets[0]) < 1 + Fraction(tiny) < Fraction(np.nextafter(case.offsets[0], 2))


def test_a_long_chain_does_not_nest():
    assert len(cases(lambda y: functools.reduce(operator.and_, [y[0] > -k for k in range(1500)]))) == 1500


@pytest.mark.parametrize(
    ("condition", "error", "words"),
    [
        (lambda y: y[0] > 0 and y[1] > 0, TypeError, "Use `&`"),
        (lambda y: y[0] > 0 or y[1] > 0, TypeError, "Use `&`"),
        (lambda y: 0 < y[0] < 1, TypeError, "Use `&`"),
        (lambda y: max(y) < 1, TypeError, "Use `&`"),
        (lambda y: y[0] > 0 & y[1], TypeError, "parentheses"),
        (lambda y: (y[0] > 0) & y[1], TypeError, "parentheses"),
        (lambda y: abs(y[0]) < 1, TypeError, "linear"),
        (lambda y: y[0] ** 2 < 1, TypeError, "linear"),
        (lambda y: y.argmax() == 1, TypeError, "Write `y.argmax"),
        (lambda y: np.max(y) < 1, TypeError, "Write `y.max"),
        (lambda y: y[0] * y[1] < 1, ValueError, "linear"),
        (lambda y: 1 / y[0] < 1, ValueError, "divide"),
        (lambda y: y[0] / 0 < 1, ValueError, "divide"),
        (lambda y: y[0] < np.nan, ValueError, "finite"),
        (lambda y: y[0] < "1", TypeError, "numbers"),
        (lambda y: y[0] * 1e300 * 1e300 < 1, ValueError, "too large"),
        (lambda y: y[0] * 1e-300 * 1e-300 < 1, ValueError, "too small"),
        (lambda y: y[0, 1] < 1, IndexError, "no batch axis"),
        (lambda y: y[4:] < 1, ValueError, "compares nothing"),
        (lambda y: y[0], TypeError, "must return a comparison"),
        (lambda y: True, TypeError, "must return a comparison"),
        ("y[0] > 0", TypeError, "Expected a function"),
        (lambda y: functools.reduce(operator.or_, [(y > k).all() for k in range(30)]), ValueError, "10,000"),
    ],
)
def test_mistakes_are_explained(condition, error, words):
    with pytest.raises(error, match=words):
        cases(condition)
