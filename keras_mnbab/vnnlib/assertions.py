"""From the body of an assertion to a formula. Each number is read as the nearest float64, and is exact from then on."""

import math
from collections.abc import Mapping
from functools import reduce

from keras_mnbab import logic
from keras_mnbab.logic import MINUS_ONE, ONE, And, Formula, Inequality, Linear, Or
from keras_mnbab.vnnlib.syntax import NUMBER, Tree, show

MAX_BITS = 10_000
"""The longest fraction that a product or quotient may reach. It bounds the cost of exact arithmetic."""

_ORDERINGS = ("<=", ">=", "<", ">")


def read_formula(tree: Tree, variables: Mapping[str, int]) -> Formula:
    match tree:
        case [sign, str(name), str(limit)] if sign in _ORDERINGS and name in variables and limit not in variables:
            # Most comparisons have this form, and it needs no arithmetic.
            if sign[0] == "<":
                return Inequality({variables[name]: ONE}, -_number(limit), sign == "<")
            return Inequality({variables[name]: MINUS_ONE}, _number(limit), sign == ">")
        case [sign, left, right] if sign in (*_ORDERINGS, "=", "==", "!="):
            return logic.compare(_linear(left, variables), "==" if sign == "=" else sign, _linear(right, variables))
        case ["and" | "or" as word, *parts] if parts:
            return logic.join(And if word == "and" else Or, (read_formula(part, variables) for part in parts))
        case ["not", part]:
            return logic.negate(read_formula(part, variables))
    raise ValueError(f"Expected a comparison of two terms, or `and`, `or` or `not`. Received: {show(tree)}.")


def _linear(tree: Tree, variables: Mapping[str, int]) -> Linear:
    match tree:
        case str(word):
            return Linear.variable(variables[word]) if word in variables else Linear.number(_number(word))
        case ["+" | "-" | "*" | "/" as sign, *operands] if len(operands) > (sign == "/"):
            first, *rest = (_linear(operand, variables) for operand in operands)
        case _:
            raise ValueError(f"Expected a number, a variable, or `+`, `-`, `*` or `/`. Received: {show(tree)}.")
    if sign == "+":
        return _short(Linear.total([first, *rest]))
    if sign == "-":
        return _short(first - Linear.total(rest)) if rest else -first
    return _product([first, *rest]) if sign == "*" else _short(first / _product(rest))


def _product(factors: list[Linear]) -> Linear:
    """The constants go first, so that a long sum is scaled only once."""
    return reduce(lambda left, right: _short(left * right), sorted(factors, key=lambda factor: bool(factor.terms)))


def _short(linear: Linear) -> Linear:
    for value in (linear.constant, *linear.terms.values()):
        if value.numerator.bit_length() + value.denominator.bit_length() > MAX_BITS:
            raise ValueError(f"The constants combine into a number of more than {MAX_BITS:,} bits, which is the limit.")
    return linear


def _number(word: str) -> float:
    if not NUMBER.fullmatch(word) or not math.isfinite(value := float(word)):
        raise ValueError(f"Expected a finite number or a declared variable. Received: {show(word)}.")
    return value
