"""The check that every import must pass: the graph computes what its source computes.

It looks for wrong wiring, so the tolerance is a generous estimate of the source's rounding. It is relative, entry
by entry, and so even the tiny outputs of a confident softmax are compared.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.model import Layout, Model
from keras_mnbab.graph.nodes import Activation, Affine, Graph, Softmax, activate, with_data

_SCALES = np.array([1e-8, 1e-5, 1e-3, 3e-2, 1, 1, 1e2, 1e4, 1e8])
"""The sizes of the inputs tried. Whatever the weights' scale, some neither saturate the model nor vanish in it."""

_HALF, _SINGLE = np.finfo(np.float16), np.finfo(np.float32)


def check(model: Model) -> Model:
    """Raises a `ValueError` unless the weights are finite and the graph agrees with `model.run`.

    Runtimes keep some constants and operations of a float64 model in float32, such as a leaky ReLU's slope and
    resizing. If that shows, the model that is returned has the precision of float32.
    """
    _require_finite(model.graph)
    x = _samples(model.inputs)
    values = model.graph.values(x)
    limits = _HALF if model.precision == _HALF.eps else _SINGLE
    tolerance = _tolerance(model.graph, values, max(model.precision, float(_SINGLE.eps)), float(limits.tiny))
    in_range = np.all([np.abs(value).max(0, initial=0) < limits.max / 4 for value in values], axis=0)
    x, expected, tolerance = x[in_range], values[-1].T[in_range], tolerance.T[in_range]

    actual = model.run(x) if len(x) else expected
    if _agree(actual, expected, tolerance):
        if model.precision < _SINGLE.eps:
            finer = _tolerance(model.graph, values, model.precision, float(limits.tiny)).T[in_range]
            return model if _agree(actual, expected, finer) else replace(model, precision=float(_SINGLE.eps))
        return model
    if len(x) and _agree(np.concatenate([model.run(sample[None]) for sample in x]), expected, tolerance):
        raise mixing_error()
    if not np.isfinite(actual).all(1).any():
        raise ValueError("The model overflows or returns NaN on every input tried. Check its weights.")
    raise UnsupportedModelError(
        "The model's outputs differ from those of its imported graph by more than rounding explains, so it cannot "
        "be verified. Remove any randomness or custom behaviour; if there is none, please report this as a bug."
    )


def mixing_error() -> UnsupportedModelError:
    return UnsupportedModelError(
        "The model mixes the samples of a batch: an output depends on the other samples. "
        "Remove the operation that works across the batch axis, or fix the batch size at 1."
    )


def _require_finite(graph: Graph) -> None:
    for node in graph.nodes:
        if isinstance(node, Affine):
            arrays = [node.bias, *(matrix.data for _, matrix in node.terms)]
            if not all(np.isfinite(array).all() for array in arrays):
                raise ValueError("The model has NaN or infinite weights, or divides by zero. Did its training diverge?")


@np.errstate(over="ignore")  # the largest scale is past float16, and is left out later
def _samples(inputs: Layout) -> np.ndarray:
    """Seeded inputs `[len(_SCALES), size]` that each port's dtype holds exactly. Every other one is positive."""
    x = np.random.default_rng(0).uniform(-1, 1, (len(_SCALES), inputs.size)) * _SCALES[:, None]
    x[1::2] = np.abs(x[1::2])
    pieces = [piece.astype(port.dtype) for piece, port in zip(inputs.split(x), inputs.ports, strict=True)]
    return np.concatenate([piece.reshape(len(x), -1) for piece in pieces], axis=1, dtype=np.float64)


def _agree(actual: np.ndarray, expected: np.ndarray, tolerance: np.ndarray) -> bool:
    """Whether some samples do not overflow in the source, and all of those are within tolerance."""
    if actual.shape != expected.shape:
        return False
    finite = np.isfinite(actual).all(1)
    return bool(finite.any() and (np.abs(actual - expected) <= tolerance)[finite].all())


def _tolerance(graph: Graph, values: list[np.ndarray], precision: float, underflow: float) -> np.ndarray:
    """How far rounding may move the outputs `[outputs, batch]`, given every exact value."""
    errors = [precision * np.abs(values[0]) + underflow]
    for node, value in zip(graph.nodes, values[1:], strict=True):
        if isinstance(node, Affine):
            error = _affine_error(node, values, errors, precision)
        elif isinstance(node, Activation):
            error = _activation_error(node, values[node.source], errors[node.source], precision)
        else:
            error = _softmax_error(node, value, errors[node.source], precision)
        errors.append(error + underflow)
    return errors[-1]


def _summing(precision: float) -> float:
    """Sums of half-precision numbers are accumulated in float32."""
    return min(precision, float(_SINGLE.eps))


def _affine_error(node: Affine, values: list[np.ndarray], errors: list[np.ndarray], precision: float) -> np.ndarray:
    """Earlier errors add in quadrature. The new one grows with the magnitudes summed and with their number."""
    magnitude, variance, count = np.abs(node.bias)[:, None], 0.0, 0
    for source, matrix in node.terms:
        weights = with_data(matrix, np.abs(matrix.data))
        magnitude = magnitude + weights @ np.abs(values[source])
        weights.data **= 2
        variance = variance + weights @ errors[source] ** 2
        count = count + np.diff(matrix.indptr)[:, None]
    rounding = (3 * precision + _summing(precision) * (32 + count / 4)) * magnitude + precision * magnitude.mean(0)
    return np.sqrt(variance + rounding**2)


def _activation_error(node: Activation, z: np.ndarray, error: np.ndarray, precision: float) -> np.ndarray:
    """Runtimes approximate smooth functions to an absolute error, not only a relative one."""
    below, value, above = (activate(node.function, z + shift) for shift in (-error, 0, error))
    moved = np.maximum(np.abs(above - value), np.abs(below - value))
    return moved if node.function == "relu" else moved + 8 * precision * (1 + np.abs(value))


def _softmax_error(node: Softmax, p: np.ndarray, error: np.ndarray, precision: float) -> np.ndarray:
    """Logits that move by `e` move each probability's log-odds by at most `2 e`."""
    shift = 2 * np.repeat(error.reshape(-1, node.width, p.shape[1]).max(1), node.width, axis=0)
    odds = logit(np.clip(p, 1e-300, 1 - 1e-16))
    return expit(odds + shift) - expit(odds - shift) + (8 * precision + _summing(precision) * (64 + node.width)) * p
