"""Runs tasks on any `concurrent.futures.Executor`.

An executor cannot address its workers, and they may die or join at any time. So a task travels without the model.
When a worker answers that it has none, the task is sent again with it.
"""

import uuid
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from functools import cache
from typing import NamedTuple

from keras_mnbab.evaluation import worker
from keras_mnbab.evaluation.parcel import Parcel
from keras_mnbab.evaluation.tasks import Attempt, Task
from keras_mnbab.search.engine import Engine

WINDOW = 256
"""The most tasks that the executor holds at once."""


class _Sent(NamedTuple):
    task: Task
    supplies: str | None  # the process for whose sake the model went along


class Dispatcher:
    """A `Runner`. `wrap` is called only if a worker in another process asks for the model."""

    def __init__(self, executor: Executor, engine: Engine, wrap: Callable[[], Parcel]):
        self._executor, self._key, self._wrap = executor, worker.register(engine), cache(wrap)
        self._sent: dict[Future, _Sent] = {}
        self._returned: deque[Task] = deque()
        self._requests: Counter[str] = Counter()
        self._owed: list[str] = []

    def __call__(self, tasks: Iterable[Task]) -> Generator[list[Attempt], None, None]:
        fresh = iter(tasks)

        def refill() -> None:
            while len(self._sent) < WINDOW:
                if (task := self._returned.popleft() if self._returned else next(fresh, None)) is None:
                    return
                self._send(task)

        try:
            refill()
            while self._sent:
                for future in self._done():
                    task, answer = self._sent.pop(future).task, future.result()
                    if isinstance(answer, worker.Missing):
                        self._supply(answer.process, task)
                    else:
                        yield answer
                        refill()
        finally:
            for future in self._sent:
                future.cancel()

    def _done(self) -> list[Future]:
        """In the order sent, but failures last, so that the results beside one are still saved."""
        done = wait(self._sent, return_when=FIRST_COMPLETED).done
        ordered = (future for future in self._sent if future in done)
        return sorted(ordered, key=lambda future: future.cancelled() or future.exception() is not None)

    def _supply(self, process: str, task: Task) -> None:
        """While a copy is on its way for a process, its other tasks wait for the next result, so none spins.

        A copy may reach the wrong worker. So each time that a process asks again, one more task carries the model.
        """
        if any(sent.supplies == process for sent in self._sent.values()):
            self._returned.append(task)
        else:
            self._requests[process] += 1
            self._owed += [process] * self._requests[process]
            self._send(task)

    def _send(self, task: Task) -> None:
        supplies = self._owed.pop() if self._owed else None
        errand = worker.Errand(task, self._key, self._wrap() if supplies else None, worker.PROCESS, uuid.uuid4().hex)
        self._sent[self._executor.submit(errand.verify_samples)] = _Sent(task, supplies)
