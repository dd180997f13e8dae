"""One question with a known answer: how it is put to the verifier, and what counts as a failure."""

import itertools
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks.campaign.exact import margin_at
from keras_mnbab import Result, Status
from keras_mnbab.backend import OutOfTime
from keras_mnbab.graph.model import Model
from keras_mnbab.query import Query
from keras_mnbab.search.verdict import Verdict

FAILED, WITHHELD = "failed", "witness withheld"
OUTCOMES = (*map(str, Status), WITHHELD, FAILED)
PATIENCE = 30
"""A blind search may never end, so it is stopped once it has looked for a counterexample so many times."""


class Trial(NamedTuple):
    """A `blind` search gets no counterexample, since finding one would end it before a wrong bound could show."""

    title: str
    model: Model
    query: Query
    margin: tuple[float, float]  # the true worst margin lies between these, and they have one sign
    blind: bool
    ask: Callable[..., Result]  # takes `timeout=`
    check: Callable[[Result], Status] | None = None  # the verdict of the result's certificate


class Outcome(NamedTuple):
    kind: str  # one of `OUTCOMES`
    detail: str


def attempt(draw: Callable[[int], Trial], seed: int, timeout: float) -> Outcome:
    try:
        return decide(draw(seed), timeout)
    except Exception:
        return Outcome(FAILED, traceback.format_exc())


def decide(trial: Trial, timeout: float) -> Outcome:
    with _blindfold() if trial.blind else nullcontext():
        result = trial.ask(timeout=timeout)
    if found := list(faults(trial, result)):
        return Outcome(FAILED, f"{trial.title}: {'; '.join(found)}")
    if trial.check and result.status != Status.UNKNOWN and trial.check(result) != result.status:
        return Outcome(FAILED, f"{trial.title}: the certificate shows the other verdict")
    return Outcome(WITHHELD if trial.blind else result.status, f"{trial.title}: {result}")


def faults(trial: Trial, result: Result) -> Iterator[str]:
    (low, high), query = trial.margin, trial.query
    if result.status == (Status.VERIFIED if high < 0 else Status.FALSIFIED):
        yield f"wrongly {result.status}"
    if not (result.lower_bound <= high and low <= result.upper_bound):
        yield f"the margin is in [{low}, {high}], not [{result.lower_bound}, {result.upper_bound}]"
    if result.status == Status.FALSIFIED:
        x = np.ravel(result.counterexample).astype(float)
        if not ((query.lower <= x) & (x <= query.upper)).all():
            yield "the witness is outside the region"
        if not margin_at(query.cases, trial.model.run(x[None])[0]) <= 0:
            yield "the witness does not replay"


def _blindfold() -> AbstractContextManager[object]:
    looks = itertools.count(1)

    def offer(verdict: Verdict, points: np.ndarray) -> None:
        verdict.margins(verdict.network(points))  # they guide the search
        if next(looks) >= PATIENCE:
            raise OutOfTime

    return mock.patch.object(Verdict, "offer", offer)
