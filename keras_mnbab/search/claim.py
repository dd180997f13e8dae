"""What a proof of a query has to show, for the search and for the checker alike."""

import itertools

import numpy as np

from keras_mnbab.bounds.rounding import share
from keras_mnbab.query import Query
from keras_mnbab.search.inquiry import Inquiry
from keras_mnbab.search.translation import Networks
from keras_mnbab.search.witness import inner_box


class Claim(Inquiry):
    """Every case that signs alone do not rule out must clear the model's own rounding noise."""

    def __init__(self, networks: Networks, query: Query):
        self.networks, self.floors = networks, networks.floors(query)
        self.query = query._replace(cases=tuple(itertools.compress(query.cases, self.floors < 0)))
        network, cases, self.translated = networks.translate(self.query)
        self.inner = inner_box(networks.model.inputs, query.lower, query.upper)
        box = np.minimum(query.lower, self.inner[0])[:, None], np.maximum(query.upper, self.inner[1])[:, None]
        super().__init__(network, box, cases)
        self._head_noise = np.array([row.noise for row in self.translated])[:, None]

    def levels(self, noise: np.ndarray | None = None) -> np.ndarray:
        finite = np.nan_to_num(self.noise if noise is None else noise, nan=np.finfo(float).max)  # so that 0 cancels it
        return np.abs(self.rows) @ finite + self._head_noise + share(0) * np.abs(self.offsets)
