"""`keras-mnbab evaluate MODEL DATA.npz --epsilon 1/255`."""

import argparse
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import keras_mnbab
from keras_mnbab.cli import output
from keras_mnbab.cli.common import MODEL_HELP, add_verifier_arguments, number, search_options
from keras_mnbab.results import Interrupted, Report, Status

SUMMARY = "verify a classifier's robustness around each sample of a data set"

_ACCURACIES = ("accuracy", "verified_accuracy", "adversarial_accuracy")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=MODEL_HELP)
    add("data", type=Path, metavar="DATA.npz", help="samples and their labels, as numpy.savez writes them")
    add("--epsilon", type=_radius, required=True, help="the radius, such as 0.01 or 1/255, or a .npy file of radii")
    add("--clip", type=number, nargs=2, metavar=("LOW", "HIGH"), help="the range of valid inputs (default: none)")
    add("--output", "--json", type=Path, metavar="FILE", help="save each result here as JSON Lines, and resume from it")
    add("--budget", type=number, metavar="SECONDS", help="time for the whole data set (default: no limit)")
    add("--quiet", action="store_true", help="show no progress bar")
    add = parser.add_argument_group("data").add_argument
    add("--inputs", nargs="+", default=["x"], metavar="KEY", help="the array for each model input (default: x)")
    add("--labels", default="y", metavar="KEY", help="the array of class indices or one-hot rows (default: y)")
    add("--limit", type=_count, metavar="N", help="take only the first N samples")
    add("--divide-by", type=number, metavar="N", help="divide the samples by N, such as 255; needed for uint8 data")
    add("--channels-last", action="store_true", help="the samples are channels-last and the model is channels-first")
    add = parser.add_argument_group("workers").add_mutually_exclusive_group().add_argument
    add("--workers", type=_count, metavar="N", help="verify in N processes, which share the cores and the memory limit")
    add("--scheduler", metavar="ADDRESS", help="verify on the Dask cluster at this address, such as tcp://HOST:8786")
    add_verifier_arguments(parser)


def _radius(text: str) -> float | Path:
    return Path(text) if text.endswith(".npy") else number(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def run(arguments: argparse.Namespace) -> None:
    from keras_mnbab.cli import data, workers

    sources, epsilon = [arguments.model, arguments.data], arguments.epsilon
    if isinstance(epsilon, Path):
        sources, epsilon = [*sources, epsilon], data.read_array(epsilon)
    if arguments.output:
        output.check(arguments.output, sources)
    *x, y = (
        array[: arguments.limit] for array in data.read_arrays(arguments.data, [*arguments.inputs, arguments.labels])
    )
    x = [data.scaled(array, key, arguments.divide_by) for array, key in zip(x, arguments.inputs, strict=True)]

    options = search_options(arguments)
    if arguments.workers:
        options["memory_limit"] = workers.memory_share(arguments.memory_limit, arguments.workers)
    verifier = keras_mnbab.Verifier(arguments.model, trusted=arguments.trusted, **options)
    inputs = data.arranged(x, verifier.input_shapes, arguments.channels_last)
    settings = {name: getattr(arguments, name) for name in ("clip", "timeout", "budget", "output")}
    try:
        with _executor(arguments) as executor:
            report = verifier.evaluate(inputs, y, epsilon, **settings, executor=executor, progress=not arguments.quiet)
    except Interrupted as stop:
        if stop.report.results:
            print(_summary(stop.report, len(y)))
        raise
    print(_summary(report, len(y)))


def _executor(arguments: argparse.Namespace) -> AbstractContextManager[Any]:
    from keras_mnbab.cli import workers

    if arguments.scheduler:
        return workers.cluster(arguments.scheduler)
    return workers.local_pool(arguments.workers) if arguments.workers else nullcontext()


def _summary(report: Report, samples: int) -> str:
    done = len(report.results)
    counts = ", ".join(f"{count} {status}" for status, count in report.counts.items())
    seconds = sum(result.seconds for result in report.results)
    lines = [f"{done if done == samples else f'{done} of {samples}'} samples in {seconds:.1f} s: {counts}"]
    lines += [f"{name.replace('_', ' '):<21}{getattr(report, name):7.1%}" for name in _ACCURACIES]
    reasons = Counter(result.reason for result in report.results if result.status == Status.UNKNOWN)
    return "\n".join(lines + [f"{count} unknown: {reason}" for reason, count in reasons.most_common()])
