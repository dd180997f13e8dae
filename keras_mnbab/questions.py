"""Decides a property made of several questions, such as one over a union of boxes, within one timeout."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_mnbab import logic
from keras_mnbab.graph.model import Model
from keras_mnbab.logic import Question
from keras_mnbab.results import TIMED_OUT, Result, Status
from keras_mnbab.search.engine import Engine

TOO_CLOSE = "the margin is too close to zero for rounding to tell"


def answer_all(engine: Engine, model: Model, questions: Sequence[Question], timeout: float, spent: float) -> Result:
    """Verified if every question is.

    Each question gets an equal share of the time left, so that a hard box cannot hide a counterexample in a later
    one. Those that ran out then get all that the others left over.
    """
    results = [Result(Status.UNKNOWN, reason=TIMED_OUT)] * len(questions)
    turns = [(index, len(questions) - index) for index in range(len(questions))]
    turns += [(index, 1) for index in range(len(questions) - 1)]
    history: list[tuple[float, float, float]] = []
    bounds = np.repeat([[-math.inf], [math.inf]], len(questions), axis=1)
    for turn, (index, sharing) in enumerate(turns):
        if turn and spent >= timeout:
            break
        if results[index].reason == TIMED_OUT:
            result = _answer(engine, model, questions[index], min(timeout, spent + (timeout - spent) / sharing), spent)
            low, high = np.delete(bounds, index, axis=1).min(1, initial=math.inf).tolist()  # of the other questions
            history += [(at, min(lower, low), min(upper, high)) for at, lower, upper in result.history]
            bounds[:, index] = result.lower_bound, result.upper_bound
            results[index] = replace(result, subproblems=result.subproblems + results[index].subproblems)
            spent = result.seconds
            if result.status == Status.FALSIFIED:
                break
    return replace(_combine(results, spent), history=tuple(history))


def _answer(engine: Engine, model: Model, question: Question, timeout: float, spent: float) -> Result:
    """The engine's result, with any counterexample checked against the formula before its constants were rounded."""
    result = engine.decide(question.query, timeout, spent)
    if result.status != Status.FALSIFIED:
        return result
    outputs = model.run(result.counterexample[None])[0]
    if np.isfinite(outputs).all() and logic.holds(question.unsafe, outputs.tolist()):
        return result
    return replace(result, status=Status.UNKNOWN, counterexample=None, reason=TOO_CLOSE)


def _combine(results: Sequence[Result], seconds: float) -> Result:
    def urgency(result: Result) -> tuple[bool, ...]:
        return result.status == Status.FALSIFIED, result.status == Status.UNKNOWN, result.reason == TIMED_OUT

    return replace(
        max(results, key=urgency, default=Result(Status.VERIFIED)),
        lower_bound=min((result.lower_bound for result in results), default=math.inf),
        upper_bound=min((result.upper_bound for result in results), default=math.inf),
        subproblems=sum(result.subproblems for result in results),
        seconds=seconds,
    )
