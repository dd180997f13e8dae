"""Recognising an activation that is spelt as several nodes, such as `x * sigmoid(x)`.

The nodes are multiplied out into a polynomial in `x` and in functions of such polynomials, so neither the order
of the factors nor the place of the constants matters. The match is on that form, never on sampled values.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_mnbab.graph.from_onnx.rules import Call
from keras_mnbab.graph.tensor import Tensor

_MAX_NODES = 16
_MAX_TERMS = 8


@dataclass(frozen=True)
class Formula:
    """A sorted sum of `(factors, coefficient)` terms. A factor is `(function name, its argument's terms)`."""

    terms: tuple[tuple[tuple, float], ...]

    @staticmethod
    def collect(terms: Iterable[tuple[tuple, float]]) -> Formula:
        sums: dict[tuple, float] = defaultdict(float)
        for factors, coefficient in terms:
            sums[tuple(sorted(factors))] += coefficient
        return Formula(tuple(sorted(term for term in sums.items() if term[1])))

    def __add__(self, other: Formula | float) -> Formula:
        return Formula.collect(self.terms + _formula(other).terms)

    def __mul__(self, other: Formula | float) -> Formula:
        return Formula.collect((f + g, a * b) for f, a in self.terms for g, b in _formula(other).terms)

    def into(self, function: str) -> Formula:
        return Formula(((((function, self.terms),), 1.0),))


def _formula(value: Formula | float) -> Formula:
    return value if isinstance(value, Formula) else Formula.collect([((), float(value))])


_X = Formula(()).into("x")

_SPELLINGS: list[tuple[str, Callable[[Formula], Formula]]] = [
    ("square", lambda x: x * x),
    ("silu", lambda x: x * x.into("Sigmoid")),
    ("gelu", lambda x: x * 0.5 * ((x * 0.5**0.5).into("Erf") + 1)),
    ("gelu", lambda x: x * 0.5 * ((x * -(0.5**0.5)).into("Erf") * -1 + 1)),
    ("gelu_tanh", lambda x: x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).into("Tanh") + 1)),
    ("mish", lambda x: x * x.into("Softplus").into("Tanh")),
    ("mish", lambda x: x * (x.into("Exp") + 1).into("Log").into("Tanh")),
    ("hard_silu", lambda x: x * (x * (1 / 6) + 0.5).into("clip to [0, 1]")),
    ("sigmoid", lambda x: ((x * -1).into("Exp") + 1).into("Reciprocal")),
    ("softsign", lambda x: x * (x.into("Abs") + 1).into("Reciprocal")),
    ("squareplus", lambda x: (x + (x * x + 4).into("Sqrt")) * 0.5),
]


def _clip(call: Call, x: Any, *_: Any) -> Formula | None:
    limits = call.get("min", at=1), call.get("max", at=2)
    if not all(isinstance(limit, float | np.ndarray) for limit in limits):
        return None
    low, high = (np.asarray(limit).item() for limit in limits)
    return ((x + -low) * (1 / (high - low))).into("clip to [0, 1]") * (high - low) + low if low < high else None


def _power(call: Call, base: Formula, exponent: Any) -> Formula | None:
    whole = isinstance(exponent, float) and exponent in (1, 2, 3)
    return math.prod([base] * int(exponent), start=_formula(1)) if whole else None


def _quotient(call: Call, a: Any, b: Any) -> Formula:
    return _formula(a) * (b.into("Reciprocal") if isinstance(b, Formula) else np.divide(1, b))


_STEPS: dict[str, Callable[..., Formula | None]] = {
    "Add": lambda call, a, b: _formula(a) + b,
    "Sub": lambda call, a, b: _formula(b) * -1 + a,
    "Mul": lambda call, a, b: _formula(a) * b,
    "Div": _quotient,
    "Neg": lambda call, x: x * -1,
    "Identity": lambda call, x: x,
    "Pow": _power,
    "Clip": _clip,
    "HardSigmoid": lambda call, x: (x * call.get("alpha", 0.2) + call.get("beta", 0.5)).into("clip to [0, 1]"),
    **dict.fromkeys(
        ("Abs", "Erf", "Exp", "Log", "Reciprocal", "Sigmoid", "Softplus", "Sqrt", "Tanh"),
        lambda call, x: x.into(call.node.op_type),
    ),
}


def recognise(call: Call, producers: Mapping[str, Call], values: Mapping[str, Any]) -> Tensor | None:
    """The call's result, if it is `a * activation(b * x)` for some earlier tensor `x`."""
    if call.dtype.kind != "f" or call.node.op_type not in _STEPS:
        return None
    for root in _ancestors(call, producers):
        x = values[root]
        formula = _expand(call, root, x.ndim, producers, []) if isinstance(x, Tensor) else None
        if formula and (match := _match(formula, 4 * float(np.finfo(call.dtype).eps))):
            function, outer, inner = match
            result = (x if inner == 1 else x * inner).apply(function)
            return result if outer == 1 else result * outer
    return None


def _ancestors(call: Call, producers: Mapping[str, Call]) -> list[str]:
    """The names that feed the call through elementwise steps, nearest first."""
    names = list(call.node.input)
    for name in names:
        if name in producers and producers[name].node.op_type in _STEPS and len(names) < 2 * _MAX_NODES:
            names.extend(source for source in producers[name].node.input if source not in names)
    return names


def _expand(call: Call, root: str, rank: int, producers: Mapping[str, Call], seen: list[Call]) -> Formula | None:
    """The call's result as a formula in `root`, if it depends only on that and on scalars."""
    seen.append(call)
    if call.node.op_type not in _STEPS or len(seen) > _MAX_NODES:
        return None
    operands: list[Formula | float | None] = []
    for name, value in zip(call.node.input, call.inputs, strict=True):
        if isinstance(value, np.ndarray):
            operands.append(float(value.item()) if value.size == 1 and value.ndim <= rank else None)
        elif name == root:
            operands.append(_X)
        else:
            operands.append(_expand(producers[name], root, rank, producers, seen) if name in producers else None)
    formula = None if None in operands else _STEPS[call.node.op_type](call, *operands)
    return formula if formula and 0 < len(formula.terms) <= _MAX_TERMS else None


def _match(formula: Formula, tolerance: float) -> tuple[str, float, float] | None:
    """`(function, a, b)` such that the formula is `a * function(b * x)`, up to the rounding of its constants."""
    arguments = [argument for factors, _ in formula.terms for _, argument in factors]
    for inner in (1.0, *(argument[0][1] for argument in arguments if len(argument) == 1)):
        for function, spell in _SPELLINGS:
            spelt = spell(_X * inner)
            outer = formula.terms[0][1] / spelt.terms[0][1]
            if _close(formula.terms, (spelt * outer).terms, tolerance):
                return function, outer, inner
    return None


def _close(a: Any, b: Any, tolerance: float) -> bool:
    if isinstance(a, tuple):
        return len(a) == len(b) and all(_close(p, q, tolerance) for p, q in zip(a, b, strict=True))
    return a == b if isinstance(a, str) else math.isclose(a, b, rel_tol=tolerance)
