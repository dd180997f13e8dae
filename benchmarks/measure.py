"""Runs instances through the public `Verifier`, warm, and times each call from outside."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras_mnbab
from benchmarks.instances import Instance
from benchmarks.records import Records, Run
from keras_mnbab import Result, vnnlib

WARM_UP_SECONDS = 3.0
ONE_OFF_SHARE = 0.02


class Measurement(NamedTuple):
    """`run.seconds` is wall-clock time, so it includes any one-off work that the warm-ups missed."""

    name: str
    run: Run
    result: Result


def measure(
    instances: Sequence[Instance], records: Records, timeout: float, options: Mapping[str, Any]
) -> Iterator[Measurement]:
    """Goes network by network, and warms up on each network's hardest instance first."""
    for network in dict.fromkeys(instance.network for instance in instances):
        group = [instance for instance in instances if instance.network == network]
        verifier = keras_mnbab.Verifier(network, **options)
        hardest = max(group, key=lambda instance: records.difficulty(instance.name))
        hardest.call(verifier)(timeout=min(timeout, WARM_UP_SECONDS))
        for instance in group:
            first = _timed(instance, verifier, timeout)
            yield _timed(instance, verifier, timeout) if _was_warm_up(first) else first


def _timed(instance: Instance, verifier: "keras_mnbab.Verifier", timeout: float) -> Measurement:
    call = instance.call(verifier)
    start = time.perf_counter()
    result = call(timeout=timeout)
    run = Run(vnnlib.verdict(result), time.perf_counter() - start, result.subproblems)
    return Measurement(instance.name, run, result)


def _was_warm_up(first: Measurement) -> bool:
    """Whether to time the instance again, and report that second time even if it is the worse.

    A short call is always repeated, as the peer's is. A long one is repeated only if compiling, which `result.seconds`
    leaves out, took a noticeable share of it. A timeout stands, because its clock stood still during that.
    """
    _, run, result = first
    return run.decided and (run.seconds < WARM_UP_SECONDS or run.seconds - result.seconds > ONE_OFF_SHARE * run.seconds)
