"""`keras-mnbab evaluate MODEL DATA.npz --epsilon 1/255`."""

import argparse
import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

import keras_mnbab
from keras_mnbab.cli import output
from keras_mnbab.cli.common import MODEL_HELP, add_verifier_arguments, number, search_options
from keras_mnbab.results import Interrupted, Report, Result, Status

SUMMARY = "verify a classifier's robustness around each sample of a data set"
FORMAT = 1

_ACCURACIES = ("accuracy", "verified_accuracy", "adversarial_accuracy")
_SETTINGS = ("model", "data", "inputs", "labels", "divide_by", "channels_last", "epsilon", "clip", "timeout")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=MODEL_HELP)
    add("data", type=Path, metavar="DATA.npz", help="samples and their labels, as numpy.savez writes them")
    add("--epsilon", type=_radius, required=True, help="the radius, such as 0.01 or 1/255, or a .npy file of radii")
    add("--clip", type=number, nargs=2, metavar=("LOW", "HIGH"), help="the range of valid inputs (default: none)")
    add("--output", "--json", type=Path, metavar="FILE", help="write every result to this file, as JSON")
    add("--quiet", action="store_true", help="show no progress bar")
    add = parser.add_argument_group("data").add_argument
    add("--inputs", nargs="+", default=["x"], metavar="KEY", help="the array for each model input (default: x)")
    add("--labels", default="y", metavar="KEY", help="the array of class indices or one-hot rows (default: y)")
    add("--limit", type=_count, metavar="N", help="take only the first N samples")
    add("--divide-by", type=number, metavar="N", help="divide the samples by N, such as 255; needed for uint8 data")
    add("--channels-last", action="store_true", help="the samples are channels-last and the model is channels-first")
    add_verifier_arguments(parser)


def _radius(text: str) -> float | Path:
    return Path(text) if text.endswith(".npy") else number(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def run(arguments: argparse.Namespace) -> None:
    from keras_mnbab.cli import data

    sources, epsilon = [arguments.model, arguments.data], arguments.epsilon
    if isinstance(epsilon, Path):
        sources, epsilon = [*sources, epsilon], data.read_array(epsilon)
    if arguments.output:
        output.check(arguments.output, sources)
    *x, y = (
        array[: arguments.limit] for array in data.read_arrays(arguments.data, [*arguments.inputs, arguments.labels])
    )
    x = [data.scaled(array, key, arguments.divide_by) for array, key in zip(x, arguments.inputs, strict=True)]

    verifier = keras_mnbab.Verifier(arguments.model, trusted=arguments.trusted, **search_options(arguments))
    inputs = data.arranged(x, verifier.input_shapes, arguments.channels_last)
    try:
        report = verifier.evaluate(inputs, y, epsilon, arguments.clip, arguments.timeout, progress=not arguments.quiet)
    except Interrupted as stop:
        if stop.report.results:
            _publish(stop.report, len(y), arguments)
        raise
    _publish(report, len(y), arguments)


def _publish(report: Report, samples: int, arguments: argparse.Namespace) -> None:
    try:
        print(_summary(report, samples))
    finally:
        if arguments.output:
            output.write(arguments.output, json.dumps(_document(report, samples, arguments), allow_nan=False) + "\n")


def _summary(report: Report, samples: int) -> str:
    done = len(report.results)
    counts = ", ".join(f"{count} {status}" for status, count in report.counts.items())
    seconds = sum(result.seconds for result in report.results)
    lines = [f"{done if done == samples else f'{done} of {samples}'} samples in {seconds:.1f} s: {counts}"]
    lines += [f"{name.replace('_', ' '):<21}{getattr(report, name):7.1%}" for name in _ACCURACIES]
    reasons = Counter(result.reason for result in report.results if result.status == Status.UNKNOWN)
    return "\n".join(lines + [f"{count} unknown: {reason}" for reason, count in reasons.most_common()])


def _document(report: Report, samples: int, arguments: argparse.Namespace) -> dict[str, Any]:
    settings = {name: getattr(arguments, name) for name in _SETTINGS} | search_options(arguments)
    rows = zip(report.results, report.correct, strict=True)
    return {
        "format": FORMAT,
        "version": keras_mnbab.__version__,
        "settings": _plain(settings),
        "complete": len(report.results) == samples,
        **{name: getattr(report, name) for name in _ACCURACIES},
        "results": [_row(index, result, correct) for index, (result, correct) in enumerate(rows)],
    }


def _row(index: int, result: Result, correct: bool) -> dict[str, Any]:
    return _plain({"index": index, "correct": correct, **vars(result)})


def _plain(value: Any) -> Any:
    """`value` in JSON's types. JSON has no infinity, so that becomes null."""
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_plain(entry) for entry in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value
