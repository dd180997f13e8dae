"""What the shared lowerings compute, and how many neurons they spend."""

import numpy as np
import pytest

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import piecewise, spatial
from keras_mnbab.graph.nodes import Activation
from keras_mnbab.graph.tensor import Tape


def lowered(function, x):
    """The function's value at `x`, and the size of each activation node."""
    tape = Tape([x.shape])
    y = function(tape.inputs[0])
    graph = tape.finish([y])
    values = graph.values(x.reshape(1, -1))
    sizes = [len(values[node.source]) for node in graph.nodes if isinstance(node, Activation)]
    return values[-1].reshape(y.shape), sizes


def test_padding_never_wins_and_costs_no_neuron():
    x = -np.arange(1.0, 6).reshape(1, 5, 1)
    y, sizes = lowered(lambda t: spatial.max_pool(t, [3], [2], spatial.same_pads([5], [3], [2], [1]), [1]), x)
    assert (y.ravel().tolist(), sizes) == ([-1, -2, -4], [3, 1])


def test_a_relu_moves_behind_a_maximum():
    x = np.random.default_rng(0).normal(size=(6, 8)) - 1
    y, sizes = lowered(lambda t: piecewise.reduce_max(t.apply("relu"), 1), x)
    np.testing.assert_allclose(y, x.clip(0).max(1))
    assert sizes == [24, 12, 6, 6]


def test_infinite_limits_cost_no_neuron():
    low, high = np.array([-np.inf, -1, 0]), np.array([1, np.inf, np.inf])
    y, sizes = lowered(lambda t: piecewise.clip(t, low, high), np.array([3.0, -3, 2]))
    assert (y.tolist(), sizes) == ([1, -1, 2], [2, 1])


def test_a_3d_convolution_is_a_sum_over_shifts():
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(1, 3, 4, 3, 2)), rng.normal(size=(2, 2, 2, 2, 3))
    y, _ = lowered(lambda t: spatial.conv(t, kernel, [1] * 3, [(0, 0)] * 3, [1] * 3), x)
    shifts = (x[:, i : i + 2, j : j + 3, k : k + 2] @ kernel[i, j, k] for i, j, k in np.ndindex(2, 2, 2))
    np.testing.assert_allclose(y, sum(shifts))


def test_a_huge_convolution_is_refused_before_it_is_built():
    (x,) = Tape([(1, 128, 128, 64)]).inputs
    with pytest.raises(UnsupportedModelError, match="limit of"):
        spatial.conv(x, np.broadcast_to(1.0, (31, 31, 64, 4096)), [1, 1], [(0, 0)] * 2, [1, 1])
