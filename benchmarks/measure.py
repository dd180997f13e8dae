"""Runs instances through the public `Verifier`, warm, and times each call from outside."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras_mnbab
from benchmarks.instances import Instance
from benchmarks.records import Records, Run
from keras_mnbab import Result, vnnlib

WARM_UP_SECONDS = 2.0


class Measurement(NamedTuple):
    """`run.seconds` is wall-clock time, so it includes any tracing that the warm-up missed."""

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
            call = instance.call(verifier)
            start = time.perf_counter()
            result = call(timeout=timeout)
            run = Run(vnnlib.verdict(result), time.perf_counter() - start, result.subproblems)
            yield Measurement(instance.name, run, result)
