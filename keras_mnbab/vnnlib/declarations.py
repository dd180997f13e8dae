"""The variables that a file declares: `X_0` and `Y_0` in version 1, a network's tensors in version 2."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from keras_mnbab.logic import require_at_most
from keras_mnbab.vnnlib.syntax import Tree, show

MAX_VARIABLES = 1_000_000

_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
_TYPE = re.compile(r"(\w+)\[((?:[1-9][0-9]{0,8},)*[1-9][0-9]{0,8})?\]")


class Tensor(NamedTuple):
    """A declared input or output. `shape` is as written, so it may have a batch axis."""

    name: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Declarations(NamedTuple):
    """Version 1 has no network name, and one flat tensor on each side."""

    version: int
    network: str | None
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    def names(self, tensors: Sequence[Tensor]) -> list[str]:
        """What the file calls each entry of these tensors, row-major and end to end."""
        if self.version == 1:
            return [f"{tensor.name}_{index}" for tensor in tensors for index in range(tensor.size)]
        return [
            f"{tensor.name}[{','.join(index)}]" if index else tensor.name
            for tensor in tensors
            for index in itertools.product(*(map(str, range(size)) for size in tensor.shape))
        ]


def read_declarations(constants: list[str], commands: list[Tree]) -> Declarations:
    """Reads a file's plain declarations, and every other command that is not an assertion."""
    match commands:
        case [["vnnlib-version", str(version)], *rest]:
            if not re.fullmatch(r"<2\.[0-9]+>", version):
                raise ValueError(f"Expected (vnnlib-version <2.0>), or none for version 1. Received: {show(version)}.")
            return _version_2([*rest, *(["declare-const", name, "Real"] for name in constants)])
    return _version_1(constants, commands)


def _version_1(constants: list[str], commands: list[Tree]) -> Declarations:
    declared = list(constants)
    for command in commands:
        match command:
            case ["declare-const", str(name), "Real"]:
                declared.append(name)
            case [head, *_] if head in _IGNORED:
                pass
            case ["declare-network", *_]:
                raise ValueError("A file that declares a network must start with (vnnlib-version <2.0>).")
            case _:
                raise ValueError(f"Expected (declare-const NAME Real) or (assert ...). Received: {show(command)}.")
    require_at_most(MAX_VARIABLES, len(declared), "variables")
    inputs = sum(name[0] == "X" for name in declared)
    if not 0 < inputs < len(declared):
        raise ValueError("Expected declarations of inputs X_0, X_1, ... and of outputs Y_0, Y_1, ...")
    found = Declarations(1, None, (Tensor("X", (inputs,)),), (Tensor("Y", (len(declared) - inputs,)),))
    if missing := set(found.names(found.inputs + found.outputs)).difference(declared):
        raise ValueError(f"Variables are named X_0, X_1, ... and Y_0, Y_1, ..., once each. Missing: {min(missing)}.")
    return found


def _version_2(commands: list[Tree]) -> Declarations:
    match commands:
        case [["declare-network", str(network), *members]]:
            tensors = [_tensor(member) for member in members]
        case _:
            raise ValueError(
                f"Expected exactly one (declare-network ...), then assertions. Received: {show(commands)}."
            )
    inputs = tuple(tensor for kind, tensor in tensors if kind == "declare-input")
    outputs = tuple(tensor for kind, tensor in tensors if kind == "declare-output")
    if not inputs or not outputs or len({tensor.name for tensor in inputs + outputs}) < len(tensors):
        raise ValueError(f"Network {show(network)} must declare inputs and outputs, each with a name of its own.")
    require_at_most(MAX_VARIABLES, sum(tensor.size for tensor in inputs + outputs), "variables")
    return Declarations(2, network, inputs, outputs)


def _tensor(member: Tree) -> tuple[str, Tensor]:
    match member:
        case ["declare-input" | "declare-output" as kind, str(name), str(form)] if (
            name.isidentifier() and (typed := _TYPE.fullmatch(form)) and form.count(",") < 32
        ):
            if typed[1].lower() != "real":
                raise ValueError(
                    f"{show(name)} is declared as {show(typed[1])}, but proofs here are about real arithmetic. "
                    "The standard asks for your consent to that: declare every tensor as `real`."
                )
            return kind, Tensor(name, tuple(map(int, typed[2].split(","))) if typed[2] else ())
        case ["declare-hidden", *_]:
            raise ValueError("declare-hidden is not supported. Make that node an output of the model instead.")
    raise ValueError(f"Expected (declare-input NAME real [SHAPE]) or the same for an output. Received: {show(member)}.")
