"""Two allowances for rounding: for our own float64 arithmetic, and for the model's. docs/rounding.md has both."""

from collections.abc import Sequence

import numpy as np

from keras_mnbab.backend import NUMPY
from keras_mnbab.bounds.network import Network
from keras_mnbab.bounds.relaxations import Interval, image
from keras_mnbab.graph.smooth import SMOOTH

EPSILON = float(np.finfo(np.float64).eps)
NOISE_FACTOR = 2.0
LEAST_NOISE = 2.0**-400
"""Far above what our own float64 can lose by underflow, and large enough to square."""
_RANGES = {2.0**-10: (2.0**-24, 65504.0), 2.0**-23: (2.0**-126, 3.38e38), 2.0**-52: (2.0**-1022, np.inf)}
"""By machine epsilon. bfloat16 has the range of float32, whose subnormal numbers runtimes often flush to zero."""


def share(roundings: int) -> float:
    """Twice the most that a sum of products can be off after so many roundings, as a share of its unsigned terms."""
    return (roundings + 32) * EPSILON


def number_range(precision: float) -> tuple[float, float]:
    """The smallest and largest positive numbers of the dtype with this machine epsilon."""
    return _RANGES.get(precision, _RANGES[2.0**-23])


def model_noise(network: Network, box: Interval, layers: Sequence[Interval]) -> np.ndarray:
    """An estimate `[outputs, boxes]` of how far the model's own rounding can move each output.

    `layers` bounds each activation's input. Every sum is taken to be off by one machine epsilon of its unsigned
    terms, and these errors travel forward independently, through every neuron that is or could become live. A sum
    that could overflow makes the noise infinite, and one that could underflow is off by the smallest number.
    """
    smallest, largest = number_range(network.precision)
    magnitudes, variances = [np.maximum(-box[0], box[1])], [np.zeros_like(box[0])]
    for layer, (lo, hi) in zip(network.layers, layers, strict=True):
        magnitude = layer.magnitude(magnitudes)
        own = np.where(magnitude > largest, np.inf, network.precision * magnitude + smallest * (magnitude > 0))
        variance = layer.squares.times(NUMPY, layer.read(variances)) + (own + LEAST_NOISE) ** 2
        noise = NOISE_FACTOR * np.sqrt(variance)
        low, high = image(layer.function, lo, hi)
        magnitudes.append(np.maximum(-low, high))
        variances.append(variance * _steepest(layer.function, lo - noise, hi + noise) ** 2)
    return noise


def _steepest(function: str, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    if function in SMOOTH:
        smooth = SMOOTH[function]
        points = [lo, hi, *(np.clip(bend, lo, hi) for bend in smooth.bends)]
        return np.abs(smooth.slope(np.array(points))).max(0)
    return ((hi > 0) | (function == "linear")).astype(float)
