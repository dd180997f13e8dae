"""`keras-mnbab verify PROPERTY.vnnlib --network MODEL`, as VNN-COMP and the VNN-LIB standard call it."""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import keras_mnbab
from keras_mnbab.cli import output
from keras_mnbab.cli.common import MODEL_HELP, add_verifier_arguments, search_options
from keras_mnbab.results import TIMED_OUT, Status

SUMMARY = "decide a VNN-LIB property: unsat if it holds, sat and a witness if not"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("property", type=Path, metavar="PROPERTY.vnnlib", help="a VNN-LIB 1 or 2 file, gzipped if it ends in .gz")
    add("--network", action="append", required=True, metavar="[NAME=]MODEL", help=MODEL_HELP)
    add("--output", type=Path, metavar="FILE", help="write the answer to this file too")
    add("--certificate", type=Path, metavar="FILE", help="save the verdict's evidence here, for `check`")
    add_verifier_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from keras_mnbab import validation, vnnlib

    start, timeout = time.perf_counter(), validation.seconds(arguments.timeout)
    spec = vnnlib.read(arguments.property)
    timeout = max(0, timeout - (time.perf_counter() - start))
    model = _model_path(arguments.network, spec.declared.network)
    targets = list(filter(None, [arguments.output, arguments.certificate]))
    if len({target.resolve() for target in targets}) < len(targets):
        raise ValueError("--output and --certificate name the same file.")
    for target in targets:
        output.check(target, [arguments.property, model])

    verifier = keras_mnbab.Verifier(model, trusted=arguments.trusted, **search_options(arguments))
    result = verifier.verify_vnnlib(spec, timeout, certificate=bool(arguments.certificate))
    answer = vnnlib.verdict(result, spec.declared.version) + "\n"
    if result.status == Status.FALSIFIED:
        outputs = verifier.predict(result.counterexample)
        answer += vnnlib.witness(spec.declared, _arrays(result.counterexample), _arrays(outputs)) + "\n"
    elif result.status == Status.UNKNOWN and result.reason != TIMED_OUT:
        print(result.reason, file=sys.stderr)
    try:
        print(answer, end="")
    finally:
        if arguments.output:
            output.write(arguments.output, answer)
    if result.certificate:
        result.certificate.save(arguments.certificate)
    elif arguments.certificate:
        print(f"There is no verdict, so {arguments.certificate} was not written.", file=sys.stderr)


def _model_path(networks: list[str], declared: str | None) -> Path:
    if len(networks) > 1:
        raise ValueError(f"The property is about one network, but --network was given {len(networks)} times.")
    name, equals, path = networks[0].partition("=")
    if not equals or Path(networks[0]).exists():
        return Path(networks[0])
    if declared not in (None, name):
        raise ValueError(f"The property declares the network {declared!r}, but --network names {name!r}.")
    return Path(path)


def _arrays(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [value]
