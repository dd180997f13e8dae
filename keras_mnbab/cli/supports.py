"""`keras-mnbab supports --CAPABILITY`, as the VNN-LIB standard defines it."""

import argparse
from collections.abc import Callable, Iterable

SUMMARY = "print one of the capabilities that the VNN-LIB standard asks about"


def _opsets() -> Iterable[object]:
    from onnx.helper import VERSION_TABLE

    from keras_mnbab.graph.from_onnx.runtime import IR_VERSION

    return 7, max(opset for _, ir_version, opset, *_ in VERSION_TABLE if ir_version <= IR_VERSION)


def _operators() -> Iterable[object]:
    from keras_mnbab.graph.from_onnx import OPERATORS

    return sorted(OPERATORS)


_CAPABILITIES: dict[str, tuple[str, list[str] | Callable[[], Iterable[object]]]] = {
    "onnx-opset-versions": ("the oldest and newest opsets", _opsets),
    "onnx-element-types": ("the types that a query may declare", ["real"]),
    "onnx-operators": ("the operators that may act on the input", _operators),
    "vnnlib-versions": ("the oldest and newest versions", ["1.0", "2.0"]),
    "hidden-node-theories": ("whether a query may name hidden nodes", ["NH"]),
    "multiple-input-output-theories": ("whether a network may have several inputs and outputs", ["SIO", "MIO"]),
    "multiple-network-theories": ("whether a query may declare several networks", ["SNET"]),
    "multiple-node-comparison-theories": ("whether a comparison may span any two tensors", ["SNC"]),
    "arithmetic-complexity-theories": ("which arithmetic a query may use throughout", ["BND", "OUTC"]),
    "optimised-disjunctive-reasoning": ("whether `or` is handled without expanding it", ["false"]),
    "serialise-assignments": ("whether witnesses can be written as ONNX tensors", ["false"]),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    for name, (text, answer) in _CAPABILITIES.items():
        group.add_argument(f"--{name}", dest="answer", action="store_const", const=answer, help=text)


def run(arguments: argparse.Namespace) -> None:
    print(*(arguments.answer() if callable(arguments.answer) else arguments.answer), sep="\n")
