"""And/or formulas of linear inequalities, in exact arithmetic, and their expansion into the cases of a query.

Constants combine as fractions, so nothing is rounded before `to_cases`. There each coefficient is rounded once, which
the search's float64 margin covers, and each offset is rounded so that the unsafe set can only grow. `holds` is
exact, and has the last word on a counterexample.
"""

import itertools
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from keras_mnbab.query import Case

MAX_CASES = 10_000
"""The most terms that a formula may have as an *or* of *ands*."""

MAX_INEQUALITIES = 2_000_000
"""The most inequalities that those terms may hold in all."""

MAX_ENTRIES = 50_000_000
"""The most numbers that a property's dense rows, or its boxes, may hold."""

ONE, MINUS_ONE = Fraction(1), Fraction(-1)


@dataclass(slots=True)
class Linear:
    """`constant + sum(coefficient * variables[index] for index, coefficient in terms.items())`."""

    terms: dict[int, Fraction]
    constant: Fraction = Fraction(0)

    @staticmethod
    def variable(index: int) -> "Linear":
        return Linear({index: ONE})

    @staticmethod
    def number(value: float | Fraction) -> "Linear":
        if not math.isfinite(value):
            raise ValueError(f"The numbers in a property must be finite. Received: {value}.")
        return Linear({}, Fraction(value))

    @staticmethod
    def total(parts: Sequence["Linear"]) -> "Linear":
        terms: dict[int, Fraction] = {}
        for part in parts:
            for index, coefficient in part.terms.items():
                if combined := terms.pop(index) + coefficient if index in terms else coefficient:
                    terms[index] = combined
        return Linear(terms, sum((part.constant for part in parts), Fraction(0)))

    def scaled(self, factor: Fraction | int) -> "Linear":
        terms = {index: coefficient * factor for index, coefficient in self.terms.items()} if factor else {}
        return Linear(terms, self.constant * factor)

    def __add__(self, other: "Linear") -> "Linear":
        return Linear.total([self, other])

    def __neg__(self) -> "Linear":
        return self.scaled(-1)

    def __sub__(self, other: "Linear") -> "Linear":
        return self + -other

    def __mul__(self, other: "Linear") -> "Linear":
        if self.terms and other.terms:
            raise ValueError("A property must be linear, but this one multiplies two variables.")
        return other.scaled(self.constant) if other.terms else self.scaled(other.constant)

    def __truediv__(self, other: "Linear") -> "Linear":
        if other.terms or not other.constant:
            raise ValueError("A property may divide only by a constant other than zero.")
        return self.scaled(1 / other.constant)


@dataclass(slots=True, eq=False)
class Inequality:
    """`offset + sum(coefficient * variables[index])` is at most 0, and below 0 if `strict`. Floats count as exact."""

    terms: dict[int, Fraction]
    offset: Fraction | float
    strict: bool


@dataclass(slots=True)
class And:
    parts: tuple["Formula", ...]


@dataclass(slots=True)
class Or:
    parts: tuple["Formula", ...]


Formula = Inequality | And | Or
Clause = tuple[Inequality, ...]


def constant(truth: bool) -> Formula:
    return And(()) if truth else Or(())


def join(kind: type[And] | type[Or], parts: Iterable[Formula]) -> And | Or:
    """The `And` or `Or` of `parts`, flattened so that a long chain does not nest."""
    return kind(tuple(inner for part in parts for inner in (part.parts if isinstance(part, kind) else (part,))))


def compare(left: Linear, operator: str, right: Linear) -> Formula:
    """`left <operator> right`, for one of `<`, `<=`, `>`, `>=`, `==` and `!=`."""
    if operator in ("==", "!="):
        equal = And((compare(left, "<=", right), compare(left, ">=", right)))
        return equal if operator == "==" else negate(equal)
    excess = left - right if operator in ("<", "<=") else right - left
    inequality = Inequality(excess.terms, excess.constant, strict=operator in ("<", ">"))
    return inequality if excess.terms else constant(holds(inequality, ()))


def negate(formula: Formula) -> Formula:
    if isinstance(formula, Inequality):
        return Inequality(
            {index: -value for index, value in formula.terms.items()}, -formula.offset, not formula.strict
        )
    return (Or if isinstance(formula, And) else And)(tuple(map(negate, formula.parts)))


def holds(formula: Formula, values: Sequence[float]) -> bool:
    """Whether `formula` is true of these finite values of its variables, with no rounding."""
    if isinstance(formula, Inequality):
        excess = sum((value * Fraction(values[index]) for index, value in formula.terms.items()), Fraction(0))
        return excess < -formula.offset if formula.strict else excess <= -formula.offset
    return (all if isinstance(formula, And) else any)(holds(part, values) for part in formula.parts)


def expand(formula: Formula) -> list[Clause]:
    """`formula` as an *or* of *ands*. Raises `ValueError`, before building it, if that is past the limits."""
    possible = _possible(formula)
    return [] if possible is None else _expand(possible)


def _possible(formula: Formula) -> Formula | None:
    """`formula` without the parts that a constant makes false, so that none is expanded in vain. None if it is one."""
    if isinstance(formula, Inequality):
        return formula
    parts = tuple(filter(None, map(_possible, formula.parts)))
    is_false = len(parts) < len(formula.parts) if isinstance(formula, And) else not parts
    return None if is_false else type(formula)(parts)


def _expand(formula: Formula) -> list[Clause]:
    if isinstance(formula, Inequality):
        return [(formula,)]
    choices: list[list[Clause]] = []
    count, size = int(isinstance(formula, And)), 0
    for clauses in map(_expand, formula.parts):
        length = sum(map(len, clauses))
        if isinstance(formula, And):
            if clauses == [()]:
                continue
            count, size = count * len(clauses), size * len(clauses) + length * count
        else:
            count, size = count + len(clauses), size + length
        require_at_most(MAX_CASES, count, "ways to fail")
        require_at_most(MAX_INEQUALITIES, size, "inequalities in its ways to fail")
        choices.append(clauses)
    if isinstance(formula, Or):
        return list(itertools.chain.from_iterable(choices))
    return [tuple(itertools.chain.from_iterable(choice)) for choice in itertools.product(*choices)]


def require_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"The property has more than {limit:,} {what}, which is the limit. Verify it in parts.")


def to_cases(clauses: Sequence[Clause], outputs: int) -> tuple[Case, ...]:
    """One dense float64 case for each clause."""
    require_at_most(MAX_ENTRIES, sum(map(len, clauses)) * outputs, "coefficients")
    always = (Inequality({}, -1.0, strict=False),)
    clauses = [clause or always for clause in clauses]
    # Expanding repeats each inequality in many clauses, and rounding it is the costly part.
    row_of = {inequality: row for row, inequality in enumerate(dict.fromkeys(itertools.chain(*clauses)))}
    table = _to_case(tuple(row_of), outputs)
    selections = (np.array([row_of[inequality] for inequality in clause]) for clause in clauses)
    return tuple(Case(*(field[rows] for field in table)) for rows in selections)


def _to_case(clause: Clause, outputs: int) -> Case:
    rows = np.zeros((len(clause), outputs))
    for row, inequality in zip(rows, clause, strict=True):
        row[list(inequality.terms)] = [_nearest(value) for value in inequality.terms.values()]
    offsets = np.array([round_down(inequality.offset) for inequality in clause])
    return Case(rows, offsets, np.array([inequality.strict for inequality in clause]))


def round_down(value: Fraction | float) -> float:
    """The largest float that is at most `value`."""
    if isinstance(value, float):
        return value
    nearest = _nearest(value)
    return nearest if nearest <= value else math.nextafter(nearest, -math.inf)


def _nearest(value: Fraction) -> float:
    if value and not sys.float_info.min <= abs(value) <= sys.float_info.max:
        raise ValueError("The property's constants combine into a number too large or too small for float64.")
    return float(value)
