"""Decides a property made of several queries, such as one over a union of boxes, within one timeout."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_mnbab.query import Query
from keras_mnbab.results import TIMED_OUT, Result, Status
from keras_mnbab.search.engine import Engine
from keras_mnbab.search.steps import Step


def answer_all(
    engine: Engine, queries: Sequence[Query], timeout: float, spent: float, proofs: list[list[Step]] | None
) -> Result:
    """Verified if every query is. `proofs` gets the steps taken for each.

    Each query gets an equal share of the time left, so that a hard box cannot hide a counterexample in a later
    one. Those that ran out then get all that the others left over.
    """
    results = [Result(Status.UNKNOWN, reason=TIMED_OUT)] * len(queries)
    turns = [(index, len(queries) - index) for index in range(len(queries))]
    turns += [(index, 1) for index in range(len(queries) - 1)]
    history: list[tuple[float, float, float]] = []
    bounds = np.repeat([[-math.inf], [math.inf]], len(queries), axis=1)
    for turn, (index, sharing) in enumerate(turns):
        if turn and spent >= timeout:
            break
        if results[index].reason == TIMED_OUT:
            if proofs:
                proofs[index] = []
            limit = min(timeout, spent + (timeout - spent) / sharing)
            result = engine.decide(queries[index], limit, spent, proofs[index] if proofs else None)
            low, high = np.delete(bounds, index, axis=1).min(1, initial=math.inf).tolist()  # of the other queries
            history += [(at, min(lower, low), min(upper, high)) for at, lower, upper in result.history]
            bounds[:, index] = result.lower_bound, result.upper_bound
            results[index] = replace(result, subproblems=result.subproblems + results[index].subproblems)
            spent = result.seconds
            if result.status == Status.FALSIFIED:
                break
    return replace(_combine(results, spent), history=tuple(history))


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
