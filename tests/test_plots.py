"""The pictures draw the numbers that they were given, and notebooks show users' text as text."""

import math
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest

from keras_mnbab import Curve, Radius, Report, Result, Status, plots

VERIFIED, UNKNOWN, FALSIFIED = (Result(Status(name)) for name in ("verified", "unknown", "falsified"))
CURVE = Curve(np.array([0.1, 0.2]), (Radius(0.1, correct=True), Radius(0.1, 0.2, correct=True)))
REPORT = Report((VERIFIED, UNKNOWN, FALSIFIED, FALSIFIED), (True, True, True, False))


@pytest.fixture(autouse=True)
def every_figure_renders():
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def band(ax, status, at):
    [area] = [area for area in ax.collections if area.get_label() == status]
    corners = area.get_paths()[0].vertices
    heights = corners[corners[:, 0] == at, 1]
    return heights.min(), heights.max()


def cells(shown):
    return [["".join(cell.itertext()) for cell in row] for row in ElementTree.fromstring(html(shown))]


def html(shown):
    return shown._repr_html_().replace("&#9632;</span> ", "</span>")


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 1), (1, 4, 5), (4, 5, 3), (3, 4, 5)])
def test_images_show_where_they_differ(shape):
    x = np.full(shape, 200.0)
    changed = x.copy()
    changed.flat[-1] -= 8
    axes = plots.counterexample(x, Result(Status.FALSIFIED, changed))
    assert [ax.images[0].get_array().shape[:2] for ax in axes] == [(4, 5)] * 3
    assert axes[2].images[0].get_array().ravel().tolist() == [0] * 19 + [-8]


def test_features_are_bars_with_their_names_as_written():
    names = [r"$\notmath$", "age"]
    axes = plots.counterexample([1, 2], Radius(0, 1, np.array([1, 3])), features=names)
    assert [[bar.get_width() for bar in ax.patches] for ax in axes] == [[1, 2], [1, 3], [0, 1]]
    assert [label.get_text() for label in axes[0].get_yticklabels()] == names


@pytest.mark.parametrize(
    ("found", "message"),
    [(VERIFIED, "no counterexample"), (np.zeros(3), "shape"), (Result(Status.FALSIFIED, {"a": 0}), "one input")],
)
def test_what_cannot_be_drawn_is_refused(found, message):
    with pytest.raises(ValueError, match=message):
        plots.counterexample(np.zeros(2), found)


def test_a_curve_stacks_the_three_verdicts():
    ax = plots.accuracy_curve(CURVE)
    assert band(ax, "verified", 0.1) == (0, 1)
    assert (band(ax, "unknown", 0.2), band(ax, "falsified", 0.2)) == ((0, 0.5), (0.5, 1))


def test_epochs_count_from_one_on_the_given_axes():
    ax = plt.subplots()[1]
    assert plots.epochs({0: Report((FALSIFIED,), (False,)), 4: REPORT}, ax) is ax
    assert (band(ax, "falsified", 1), band(ax, "unknown", 5)) == ((0, 1), (0.25, 0.5))


def test_a_single_epoch_is_a_bar():
    assert [bar.get_height() for bar in plots.epochs({0: REPORT}).patches] == [0.25, 0.25, 0.5]


def test_a_search_shows_both_bounds():
    history = (0.1, -math.inf, 3.0), (0.2, -1.0, 2.0), (0.3, 0.5, 2.0)
    _, upper, lower = plots.search(Result(Status.VERIFIED, history=history)).lines
    assert (lower.get_ydata().tolist(), upper.get_ydata().tolist()) == ([-math.inf, -1, 0.5], [3, 2, 2])


def test_a_reason_stays_text():
    reason = '<script>alert("x")</script> & $1 or $2'
    result = Result(Status.UNKNOWN, reason=reason)
    assert ["reason", reason] in cells(result)
    assert "tex2jax_ignore" in html(result)


def test_shown_bounds_are_rounded_outwards():
    assert cells(Radius(0.123499, 0.123501)) == [["proved up to", "0.1234"], ["counterexample within", "0.1236"]]
    assert repr(Radius(0.1)) == "Radius(lower=0.1, upper=inf)"


def test_reports_and_curves_are_tables():
    assert {("falsified", "2"), ("verified accuracy", "25.0%")} <= set(map(tuple, cells(REPORT)))
    assert cells(CURVE)[1:] == [["0.1", "100.0%", "100.0%"], ["0.2", "0.0%", "50.0%"]]
