"""What is known so far about the margins of some cases on one box. Every part of the search reports here."""

from collections.abc import Sequence

import numpy as np

from keras_mnbab.bounds.network import Network
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.query import Case
from keras_mnbab.search.steps import Step


class Falsified(Exception):
    """Ends the search: the inquiry has its counterexample."""


class Inquiry:
    """A case is settled once its margin is shown to lie above its rows' `levels`, which never rise.

    The cases' rows are stacked, and `members` `[cases, K]` lists each case's own, repeating some to fill up.
    """

    def __init__(self, network: Network, box: Interval, cases: Sequence[Case]):
        self.network, self.box, self.cases = network, box, cases
        self.rows = np.vstack([np.zeros((0, network.widths[-1])), *(case.rows for case in cases)])
        self.offsets = np.concatenate([[], *(case.offsets for case in cases)])[:, None]
        counts = np.array([len(case.offsets) for case in cases], int)
        self.members = (np.cumsum(counts) - counts)[:, None] + np.arange(counts.max(initial=1)) % counts[:, None]
        self.lower = np.full(len(cases), -np.inf)
        self.upper = np.full(len(cases), np.inf)
        self.layers: Sequence[Interval] = ()  # the best bounds so far on the input of every activation
        self.settled = np.zeros(len(cases), bool)
        self.noise = np.full((network.widths[-1], 1), np.inf)
        self.subproblems = 0
        self.proof: list[Step] | None = None  # the steps so far, if they are wanted

    @property
    def open(self) -> np.ndarray:
        """The cases that are not settled, worst first."""
        order = np.argsort(self.lower, kind="stable")
        return order[~self.settled[order]]

    @property
    def open_rows(self) -> np.ndarray:
        return np.unique(self.members[~self.settled])

    def record(self, *steps: Step) -> None:
        if self.proof is not None:
            self.proof += steps

    def levels(self, noise: np.ndarray | None = None) -> np.ndarray:
        """`[rows, boxes]`, for the model's rounding noise `[outputs, boxes]`; by default, that of the whole box."""
        raise NotImplementedError

    def offer(self, points: np.ndarray) -> None:
        """Try inputs `[inputs, B]`, if counterexamples or values are of use."""

    def margins(self, outputs: np.ndarray) -> np.ndarray:
        """Each case's margin `[cases, B]` at outputs that the network reaches. `upper` keeps the least."""
        margins = np.nan_to_num((self.rows @ outputs + self.offsets)[self.members].max(1), nan=np.inf)
        self.upper = np.minimum(self.upper, margins.min(1, initial=np.inf))
        return margins

    def bound_rows(self, bounds: np.ndarray, noise: np.ndarray) -> None:
        """Record lower bounds `[rows]`, offsets included, and the noise `[outputs, 1]` on the whole box."""
        self.noise = np.fmin(self.noise, noise)
        self.lower = np.fmax(self.lower, bounds[self.members].max(1))
        self.settled |= (bounds > self.levels()[:, 0])[self.members].any(1)
        self.progressed()

    def bound_case(self, case: int, bound: float, settled: bool) -> None:
        self.lower[case] = np.fmax(self.lower[case], bound)
        self.settled[case] |= settled
        self.progressed()

    def progressed(self) -> None:
        """Called after the bounds have risen."""


class Part(Inquiry):
    """Some of another inquiry's cases, on part of its box."""

    def __init__(self, whole: Inquiry, box: Interval, cases: np.ndarray):
        super().__init__(whole.network, box, whole.cases)
        self._whole, self.settled = whole, ~np.isin(np.arange(len(whole.cases)), cases)
        self.proof = None if whole.proof is None else []

    def levels(self, noise: np.ndarray | None = None) -> np.ndarray:
        return self._whole.levels(self.noise if noise is None else noise)

    def offer(self, points: np.ndarray) -> None:
        self._whole.offer(points)
