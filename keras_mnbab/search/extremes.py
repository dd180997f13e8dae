"""An inquiry into the range of every output."""

import numpy as np

from keras_mnbab.bounds.network import Network
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.query import Case
from keras_mnbab.search.inquiry import Inquiry

MAX_OUTPUTS = 4096
TOLERANCE = 1e-6
"""An end of a range is settled once its bound is this near to a value seen, as a share of the range."""


class Extremes(Inquiry):
    """Each output and its negative is a case, whose level follows the least value seen."""

    def __init__(self, network: Network, box: Interval):
        if network.widths[-1] > MAX_OUTPUTS:
            raise ValueError(f"Ranges are limited to {MAX_OUTPUTS:,} outputs. The model has {network.widths[-1]:,}.")
        unit = np.eye(network.widths[-1])
        super().__init__(network, box, [Case(row[None], np.zeros(1), np.zeros(1, bool)) for row in (*unit, *-unit)])
        self._levels = np.full((len(self.rows), 1), np.inf)
        self.offer((box[0] + box[1]) / 2)

    @property
    def bounds(self) -> Interval:
        low, high = np.split(self.lower, 2)
        return np.fmax(low, self.layers[-1][0][:, 0]), np.fmin(-high, self.layers[-1][1][:, 0])

    def levels(self, noise: np.ndarray | None = None) -> np.ndarray:
        seen = np.tile(-np.add(*np.split(self.upper, 2)), 2)
        known_noise = np.tile(np.nan_to_num(self.noise[:, 0], posinf=0), 2)
        gap = TOLERANCE * (seen + 1e-3 * np.abs(self.upper)) + 1e-3 * known_noise  # the last two are for constants
        self._levels = np.fmin(self._levels, (self.upper - gap)[:, None])
        return self._levels

    def offer(self, points: np.ndarray) -> None:
        self.margins(self.network(points))
