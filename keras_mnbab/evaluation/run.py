"""One evaluation, from checked samples to a report."""

from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_mnbab.backend.clock import Clock
from keras_mnbab.evaluation import journal
from keras_mnbab.evaluation.ledger import Ledger
from keras_mnbab.evaluation.progress import progress_bar
from keras_mnbab.evaluation.schedule import Schedule
from keras_mnbab.evaluation.tasks import Attempt, Runner
from keras_mnbab.graph.model import Model
from keras_mnbab.packing import packed
from keras_mnbab.results import Interrupted, Report, Result
from keras_mnbab.robustness import Neighbourhoods, is_correct
from keras_mnbab.search.engine import OUT_OF_MEMORY, Engine

_LOGITS_BATCH = 256


class Settings(NamedTuple):
    timeout: float
    budget: Clock
    output: Path | None
    progress: bool | None


class Evaluation:
    def __init__(self, model: Model, engine: Engine, near: Neighbourhoods, settings: Settings):
        self._inputs, self._settings = model.inputs, settings
        earlier = journal.resume(settings.output, model, near, engine.options) if settings.output else []
        earlier = [attempt for attempt in earlier if attempt.result.reason != OUT_OF_MEMORY]  # There may be more now.
        self._ledger = Ledger(_correct(engine, near), settings.timeout, earlier)
        self._schedule = Schedule(near, self._ledger, engine.batch, settings.budget)

    def run(self, runner: Runner) -> Report:
        ledger = self._ledger
        everything = range(len(ledger.correct))
        try:
            with progress_bar(len(everything), ledger.report(ledger.finished()), self._settings.progress) as advance:
                for tasks in self._schedule.rounds():
                    with closing(runner(tasks)) as outcomes:
                        for attempts in filter(None, outcomes):
                            self._record(attempts, advance)
        except KeyboardInterrupt:
            raise Interrupted(ledger.report(ledger.finished())) from None
        return ledger.report(everything)

    def _record(self, attempts: list[Attempt], advance: Callable[[Iterable[Result]], None]) -> None:
        ledger = self._ledger
        attempts = [ledger.merged(each._replace(result=packed(each.result, self._inputs))) for each in attempts]
        if self._settings.output:
            journal.append(self._settings.output, attempts, ledger.correct)
        ledger.latest.update({attempt.position: attempt for attempt in attempts})
        advance(attempt.result for attempt in attempts if ledger.is_final(attempt))


def _correct(engine: Engine, near: Neighbourhoods) -> list[bool]:
    starts = range(0, len(near.x), _LOGITS_BATCH)
    logits = np.concatenate([engine.logits(near.x[start : start + _LOGITS_BATCH]) for start in starts])
    return list(map(is_correct, logits, near.labels))
