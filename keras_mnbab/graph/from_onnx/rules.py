"""The registry of operator rules, and the record of one node that a rule receives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.tensor import Tape, Tensor

Value = Tensor | np.ndarray


@dataclass(frozen=True)
class Call:
    """A node with its inputs, `None` where one is left out. `dtype` is what it computes in."""

    node: onnx.NodeProto
    opset: int
    inputs: Sequence[Any]
    dtype: np.dtype
    tape: Tape

    @cached_property
    def attributes(self) -> dict[str, Any]:
        values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in self.node.attribute}
        return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}

    @property
    def x(self) -> Tensor:
        """The first input, for an operator whose other inputs must be constants."""
        self.require_constants(except_at=[0])
        return self.inputs[0]

    def require_constants(self, except_at: Sequence[int]) -> None:
        for place, value in enumerate(self.inputs):
            if isinstance(value, Tensor) and place not in except_at:
                raise UnsupportedModelError(f"Its operand '{self.node.input[place]}' depends on the input.")

    def get(self, name: str, default: Any = None, *, at: int | None = None) -> Any:
        """A setting: the attribute `name` or, in opsets that made it an input, the input `at`."""
        if at is not None and at < len(self.inputs) and self.inputs[at] is not None:
            return self.inputs[at]
        return self.attributes.get(name, default)


Rule = Callable[[Call], Value | list[Value]]

OPERATORS: dict[str, Rule] = {}
"""The rule for each operator that may act on values that depend on the input."""

EXACT_ON_INTEGERS: set[str] = set()
"""The operators that do no arithmetic, and so may also act on an integer input."""


def rule(*op_types: str, integers: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        OPERATORS.update(dict.fromkeys(op_types, function))
        EXACT_ON_INTEGERS.update(op_types if integers else ())
        return function

    return register
