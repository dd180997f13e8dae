"""The smooth activations, each described by what its relaxation needs: values, slopes and curvature."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

Curve = Callable[[np.ndarray], np.ndarray]


class Smooth(NamedTuple):
    """A continuous function that is convex or concave between consecutive `bends`.

    `convex` has an entry for each of those pieces, from left to right. At a kink, which must be a bend,
    `slope` may take either side's value.
    """

    value: Curve
    slope: Curve
    bends: tuple[float, ...]
    convex: tuple[bool, ...]


def _softplus(z: np.ndarray) -> np.ndarray:
    return np.logaddexp(z, 0)


def _gelu_tanh_gate(z: np.ndarray) -> np.ndarray:
    return expit(np.sqrt(8 / np.pi) * (z + 0.044715 * z**3))


def _gelu_tanh_slope(z: np.ndarray) -> np.ndarray:
    gate = _gelu_tanh_gate(z)
    return gate + z * gate * (1 - gate) * np.sqrt(8 / np.pi) * (1 + 3 * 0.044715 * z**2)


def _mish_slope(z: np.ndarray) -> np.ndarray:
    gate = np.tanh(_softplus(z))
    return gate + z * (1 - gate**2) * expit(z)


_S_SHAPED = (0.0,), (True, False)
_CONVEX = (), (True,)
_DIPPED = False, True, False

SMOOTH: dict[str, Smooth] = {
    "sigmoid": Smooth(expit, lambda z: expit(z) * expit(-z), *_S_SHAPED),
    "tanh": Smooth(np.tanh, lambda z: 4 * expit(2 * z) * expit(-2 * z), *_S_SHAPED),
    "softsign": Smooth(lambda z: z / (1 + np.abs(z)), lambda z: (1 + np.abs(z)) ** -2.0, *_S_SHAPED),
    "softplus": Smooth(_softplus, expit, *_CONVEX),
    "exp": Smooth(np.exp, np.exp, *_CONVEX),
    "square": Smooth(np.square, lambda z: 2 * z, *_CONVEX),
    "squareplus": Smooth(lambda z: np.exp(np.arcsinh(z / 2)), lambda z: (1 + z / np.hypot(z, 2)) / 2, *_CONVEX),
    "elu": Smooth(
        lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)), lambda z: np.exp(np.minimum(z, 0)), *_CONVEX
    ),
    "silu": Smooth(
        lambda z: z * expit(z),
        lambda z: expit(z) * (1 + z * expit(-z)),
        (-2.3993572805154675, 2.3993572805154675),
        _DIPPED,
    ),
    "gelu": Smooth(
        lambda z: z * ndtr(z),
        lambda z: ndtr(z) + z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi),
        (-np.sqrt(2), np.sqrt(2)),
        _DIPPED,
    ),
    "gelu_tanh": Smooth(
        lambda z: z * _gelu_tanh_gate(z), _gelu_tanh_slope, (-1.4185040087908283, 1.4185040087908283), _DIPPED
    ),
    "mish": Smooth(lambda z: z * np.tanh(_softplus(z)), _mish_slope, (-2.256376396360793, 1.4905711794854284), _DIPPED),
    "hard_silu": Smooth(
        lambda z: z * np.clip(z / 6 + 0.5, 0, 1),
        lambda z: np.where(np.abs(z) <= 3, z / 3 + 0.5, z > 0),
        (-3.0, 3.0),
        _DIPPED,
    ),
}
