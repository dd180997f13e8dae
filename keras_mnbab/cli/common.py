"""What the commands share: the verifier's options, numbers, and quiet libraries."""

import argparse
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from fractions import Fraction
from typing import Any, NoReturn

from keras_mnbab.results import DEFAULT_TIMEOUT
from keras_mnbab.search.options import BRANCHINGS, HULLS, Options

MODEL_HELP = "a .keras, .h5, .onnx or .tflite file, or a SavedModel directory"
TRUSTED_HELP = "let the model file run code, such as a Lambda layer's"

_SWITCHES = {
    "attack": "search for counterexamples by gradient steps",
    "box-cuts": "tighten each neuron's relaxation with box cuts",
    "tighten": "narrow neurons' bounds, assuming that the property fails",
    "multi-neuron": "constrain small groups of neurons jointly",
    "cost-adjusted": "weigh each split's score against its cost",
}


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, and takes `-1e3`, `-1/2` and `-inf` for numbers rather than flags."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf)", re.IGNORECASE)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


def number(text: str) -> float:
    """A decimal, or a fraction such as 1/255."""
    try:
        return float(Fraction(*map(Fraction, text.split("/", 1)))) if "/" in text else float(text)
    except (ValueError, ArithmeticError):
        raise argparse.ArgumentTypeError(f"expected a number such as 0.01 or 1/255, not {text!r}") from None


def size(text: str) -> int:
    """Bytes, from a number with K, M, G or T, each 1,024 of the one before."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text.upper())
    count = int(Fraction(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if not count:
        raise argparse.ArgumentTypeError(f"expected a size such as 4G or 512M, not {text!r}")
    return count


def add_search_arguments(parser: argparse.ArgumentParser) -> None:
    """`--timeout`, and a flag for each of the verifier's options."""
    group = parser.add_argument_group("search")

    def add(name: str, text: str, shown: str = "%(default)s", **details: Any) -> None:
        details.setdefault("default", getattr(Options, name.replace("-", "_"), None))
        group.add_argument(f"--{name}", help=f"{text} (default: {shown})", **details)

    add("timeout", "time for each sample or property", type=number, default=DEFAULT_TIMEOUT, metavar="SECONDS")
    for name, text in _SWITCHES.items():
        add(name, text, action=argparse.BooleanOptionalAction)
    add(
        "rebound", "bound later layers again after a split", "as --cost-adjusted", action=argparse.BooleanOptionalAction
    )
    add("memory-limit", "memory for the search, such as 4G", "half of what is free", type=size, metavar="SIZE")
    add("hulls", "find multi-neuron constraints in closed form, or exactly with pycddlib", choices=HULLS)
    add("branching", "the score that picks the neuron to split", choices=BRANCHINGS)
    add("seed", "seeds every random choice", type=int)


def add_verifier_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trusted", action="store_true", help=TRUSTED_HELP)
    add_search_arguments(parser)


def search_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `Verifier`."""
    return {field.name: getattr(arguments, field.name) for field in fields(Options)}


def silence() -> None:
    """Hides the Python logs and warnings of TensorFlow and its kin. Native code can still report a crash."""
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")


@contextmanager
def silence_libraries() -> Iterator[None]:
    """`silence`, undone on leaving."""
    try:
        with warnings.catch_warnings():
            silence()
            yield
    finally:
        logging.disable(logging.NOTSET)
