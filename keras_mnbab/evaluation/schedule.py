"""The order of the work: the cheap rungs for every sample, then searches, nearest to a decision first."""

import math
import time
from collections.abc import Iterator

from keras_mnbab.backend.clock import Clock
from keras_mnbab.evaluation.ledger import Ledger, screening
from keras_mnbab.evaluation.tasks import Screen, Search, Task
from keras_mnbab.robustness import Neighbourhoods


class Schedule:
    """Makes each task only when it is asked for, and none once the `budget` has run out."""

    def __init__(self, near: Neighbourhoods, ledger: Ledger, batch: int, budget: Clock):
        self._near, self._ledger, self._batch, self._budget = near, ledger, batch, budget

    def rounds(self) -> list[Iterator[Task]]:
        """Each round must end before the next is read. The last hands out what a budget has left over."""
        return [self._screens(), self._searches(sharing=True), self._searches(sharing=False)]

    def _screens(self) -> Iterator[Task]:
        """A misclassified sample is its own counterexample, so it is replayed whatever the budget."""
        ledger, unseen = self._ledger, self._ledger.unseen()
        for positions in self._batches([i for i in unseen if not ledger.correct[i]]):
            yield Screen(positions, self._near.only(positions), ledger.timeout, math.inf)
        for positions in self._batches([i for i in unseen if ledger.correct[i]]):
            if self._budget.left <= 0:
                return
            yield Screen(positions, self._near.only(positions), ledger.timeout, self._deadline())

    def _searches(self, *, sharing: bool) -> Iterator[Task]:
        """With n samples waiting, the next gets 1/sqrt(n) of the time left: more than its part, but never all."""
        waiting = self._ledger.open()
        for count, last in zip(range(len(waiting), 0, -1), waiting, strict=True):
            if self._budget.left <= 0:
                return
            positions, share = [last.position], count**-0.5 if sharing else 1.0
            near, timeout = self._near.only(positions), self._ledger.timeout
            yield Search(positions, near, timeout, self._deadline(), share, last.allowed, screening(last))

    def _batches(self, positions: list[int]) -> Iterator[list[int]]:
        return (positions[start : start + self._batch] for start in range(0, len(positions), self._batch))

    def _deadline(self) -> float:
        return time.time() + self._budget.left
