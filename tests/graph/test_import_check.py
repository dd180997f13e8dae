"""The import check passes a source's rounding, and catches wrong wiring."""

import numpy as np
import pytest
from scipy.special import softmax

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.check import check
from keras_mnbab.graph.model import Layout, Model, Port
from keras_mnbab.graph.tensor import Tape


def model_of(symbolic, numeric, size, dtype=np.float32):
    tape = Tape([(1, size)])
    y = symbolic(tape.inputs[0])
    inputs, outputs = (Layout((Port("port", (n,), np.dtype(dtype)),), "array") for n in (size, y.shape[1]))
    precision = float(np.finfo(dtype).eps)
    return Model(tape.finish([y]), inputs, outputs, lambda x: numeric(x.astype(dtype)).astype(float), precision)


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (1, 1, np.float32),
        (1e8, 1, np.float32),
        (1e-8, 1, np.float32),
        (1e8, 1e-8, np.float32),
        (1, 1e4, np.float32),
        (1, 1, np.float16),
    ],
)
@pytest.mark.parametrize("head", [False, True])
def test_two_swapped_inputs_are_caught_at_any_scale(first, second, dtype, head):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(8, 32)) * first).astype(dtype), (rng.normal(size=(32, 4)) * second).astype(dtype)

    def symbolic(x):
        logits = (x @ a).apply("relu") @ b
        return logits.softmax() if head else logits

    def numeric(x):
        logits = np.maximum(x @ a, 0) @ b
        return softmax(logits, axis=1) if head else logits

    check(model_of(symbolic, numeric, 8, dtype))
    with pytest.raises(UnsupportedModelError, match="differ"):
        check(model_of(symbolic, lambda x: numeric(x[:, [1, 0, *range(2, 8)]]), 8, dtype))


def test_hidden_cancellation_is_only_rounding():
    model = model_of(lambda x: (x + 2**24 - 2**24).apply("relu"), lambda x: np.maximum(x + 2**24 - 2**24, 0), 3)
    check(model)
    assert (model.graph(np.ones((1, 3))) != model.run(np.ones((1, 3)))).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_float64_model_has_the_precision_of_its_constants(dtype):
    model = model_of(lambda x: x * 0.2, lambda x: x * dtype(0.2), 3, np.float64)
    assert check(model).precision == np.finfo(dtype).eps


def test_a_source_that_only_returns_nan_is_rejected():
    with pytest.raises(ValueError, match="NaN on every input"):
        check(model_of(lambda x: x, lambda x: x * np.nan, 3))
