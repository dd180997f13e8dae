"""The two pieces of work that an evaluation is made of. Each runs wherever there is an engine."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from keras_mnbab.results import Result
from keras_mnbab.robustness import Neighbourhoods
from keras_mnbab.search.engine import Engine


class Attempt(NamedTuple):
    """A result for the sample at `position`, from a search that was `allowed` so many seconds: 0 if it had none."""

    position: int
    result: Result
    allowed: float = 0.0


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """Work on the samples `near`, which are at `positions` in the data set. `deadline` is a `time.time()`."""

    positions: list[int]
    near: Neighbourhoods
    timeout: float
    deadline: float

    @property
    def left(self) -> float:
        return self.deadline - time.time()

    @abstractmethod
    def run(self, engine: Engine) -> list[Attempt]:
        """An attempt for each sample, or none if there is no time for one."""


class Screen(Task):
    """The cheap rungs, for a batch."""

    def run(self, engine: Engine) -> list[Attempt]:
        timeout = min(self.timeout, max(self.left, 0) / len(self.positions))
        return list(map(Attempt, self.positions, engine.decide_all(self.near.queries(), timeout, cheap=True)))


@dataclass(frozen=True, eq=False)
class Search(Task):
    """Every rung for one sample, with this `share` of the time left.

    A search starts afresh, so it is skipped unless it would get longer than the `allowed` seconds of the last one.
    The `spent` seconds of the cheap rungs count towards the timeout.
    """

    share: float
    allowed: float
    spent: float

    def run(self, engine: Engine) -> list[Attempt]:
        timeout = min(self.timeout, self.spent + self.share * self.left)
        if timeout <= self.allowed:
            return []
        return [Attempt(self.positions[0], engine.decide(next(self.near.queries()), timeout, self.spent), timeout)]


Runner = Callable[[Iterable[Task]], Generator[list[Attempt], None, None]]
"""Starts tasks in order, and yields the attempts of each as it ends."""


def run_here(engine: Engine, tasks: Iterable[Task]) -> Generator[list[Attempt], None, None]:
    for task in tasks:
        yield task.run(engine)
