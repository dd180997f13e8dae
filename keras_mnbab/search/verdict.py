"""An inquiry that ends in a verdict on a property."""

import numpy as np

from keras_mnbab.backend import Budget
from keras_mnbab.bounds.deeppoly import DeepPoly
from keras_mnbab.bounds.rounding import model_noise
from keras_mnbab.query import Query
from keras_mnbab.results import Result, Status
from keras_mnbab.search.claim import Claim
from keras_mnbab.search.inquiry import Falsified
from keras_mnbab.search.translation import Networks
from keras_mnbab.search.witness import fails, nearest

ROUNDING = "rounding cannot tell: the worst margin is too close to zero for the model's precision"
OVERFLOW = "rounding cannot tell: in this region, the model's numbers could pass the range of their dtype"
REPLAYS = 8
"""After this many points that the model does not fail on, only a worse one is worth running it for."""


class Verdict(Claim):
    """Once a point is found that does not clear the model's rounding noise, no proof can.

    The levels then drop below zero, and the search goes on only where a counterexample is sure to replay.
    """

    def __init__(self, networks: Networks, query: Query):
        super().__init__(networks, query)
        self._all_cases, self._floor = query.cases, self.floors[self.floors >= 0].min(initial=np.inf)
        self.start = (self.box[0] + self.box[1]) / 2 if query.start is None else query.start[:, None]
        self._least, self._best = np.inf, np.clip(self.start[:, 0], query.lower, query.upper)
        self._counterexample: np.ndarray | None = None
        self._replayed: list[float] = []
        self._in_doubt = False
        self._clock: Budget | None = None
        self._history: list[tuple[float, float, float]] = []

    def levels(self, noise: np.ndarray | None = None) -> np.ndarray:
        return -super().levels(noise) if self._in_doubt else super().levels(noise)

    def offer(self, points: np.ndarray) -> None:
        if not len(self.members) or not points.shape[1]:
            return
        if points.shape[1] > 1:
            points = points[:, [self.margins(self.network(points)).min(0).argmin()]]
        exact = np.clip(points[:, 0], self.query.lower, self.query.upper)
        pair = np.c_[exact, np.clip(nearest(self.networks.model.inputs, exact), *self.inner)]
        outputs = self.network(pair)
        margins = self.margins(outputs).min(0)
        inside = ((self.query.lower <= pair.T) & (self.query.upper >= pair.T)).all(1)
        for point, margin in zip(pair.T[inside], margins[inside], strict=True):
            if margin < self._least:
                self._least, self._best = margin, point
        is_new = margins[1] < min(self._replayed, default=np.inf) or len(self._replayed) < REPLAYS
        if is_new and self._is_near_failing(pair, outputs):
            self._replayed.append(margins[1])
            self._replay(pair[:, 1])
            self._in_doubt = True

    def _is_near_failing(self, points: np.ndarray, outputs: np.ndarray) -> bool:
        def within(noise: np.ndarray) -> bool:
            return bool((self.rows @ outputs + self.offsets <= np.abs(self.levels(noise)))[self.members].all(1).any())

        if (certain := within(0 * outputs)) or not self.layers or not within(self.noise):
            return certain
        layers = DeepPoly(self.network, (points, points), Budget(), substitute=False).layers
        return within(model_noise(self.network, (points, points), layers))

    def _replay(self, x: np.ndarray) -> None:
        if fails(self.networks, self.query, x):
            self._counterexample = x
            self.settled[:] = True
            raise Falsified

    def watch(self, clock: Budget) -> None:
        """Keep a history of the bounds from now on, by this clock."""
        self._clock = clock
        if len(self.open):
            self.progressed()

    def progressed(self) -> None:
        if self._clock and (not self._history or self._clock.spent > 1.05 * self._history[-1][0] + 0.002):
            self._history.append(self._moment())

    def _moment(self) -> tuple[float, float, float]:
        """The time, and bounds on the worst margin in the query's own terms."""
        assert self._clock
        outputs, upper = self.layers[-1] if self.layers else (-self.noise, self.noise), self._least
        lowers = (
            self.translated[row].real(bound, outputs)
            for bound, rows in zip(self.lower, self.members.tolist(), strict=True)
            for row in set(rows)
        )
        if not self.query.logits:
            y = self.networks.model.graph(self._best[None])[0]
            upper = min(((case.rows @ y + case.offsets).max() for case in self._all_cases), default=np.inf)
        return (
            self._clock.spent,
            float(np.nan_to_num(np.min([upper, self._floor, *lowers]), nan=-np.inf, posinf=np.inf, neginf=-np.inf)),
            float(upper),
        )

    def result(self, reason: str = ROUNDING) -> Result:
        """`reason` says why the search stopped, should any case be open."""
        if self._counterexample is not None:
            status, reason = Status.FALSIFIED, ""
        elif self.settled.all() and not self._in_doubt:
            status, reason = Status.VERIFIED, ""
        else:
            status, reason = Status.UNKNOWN, ROUNDING if self.settled.all() else reason
            reason = OVERFLOW if reason == ROUNDING and not np.isfinite(self.noise).all() else reason
        seconds, lower, upper = last = self._moment()
        return Result(
            status, self._counterexample, lower, upper, self.subproblems, seconds, reason, (*self._history, last)
        )
