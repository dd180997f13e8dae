"""From a VNN-LIB file to one query for each box of inputs. The file describes what is unsafe."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_mnbab import logic
from keras_mnbab.logic import MINUS_ONE, ONE, And, Clause, Formula, Inequality, Or
from keras_mnbab.query import Query
from keras_mnbab.vnnlib import syntax
from keras_mnbab.vnnlib.assertions import read_formula
from keras_mnbab.vnnlib.declarations import Declarations, read_declarations

# Variables are numbered outputs first, so that an inequality over the outputs is a row of a case as it stands.
# A box is `[lower, -upper]`, so that every bound raises one entry.
Bound = tuple[int, int, float]


class Property(NamedTuple):
    """A VNN-LIB file. It holds, and the answer is `unsat`, if every one of its queries does."""

    declared: Declarations
    queries: tuple[Query, ...]


def read(path: str | os.PathLike[str]) -> Property:
    """Reads a VNN-LIB 1 or 2 file, gzipped if its name ends in `.gz`.

    Raises:
        ValueError: The file is malformed, unsupported or past a limit. The message starts with its path.
    """
    try:
        return _read(syntax.parse(syntax.load(Path(path))))
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _read(script: syntax.Script) -> Property:
    assertions, others = [], []
    for command in script.commands:
        match command:
            case ["assert", body]:
                assertions.append(body)
            case _:
                others.append(command)
    declared = read_declarations(script.constants, others)
    inputs, outputs = declared.names(declared.inputs), declared.names(declared.outputs)
    variables = {name: index for index, name in enumerate(outputs + inputs)}
    outer, left = _plain_box(script, variables, len(outputs))
    formula = logic.join(And, [read_formula(body, variables) for body in left + assertions])
    return Property(declared, _queries(outer, formula.parts, inputs, len(outputs)))


def _plain_box(script: syntax.Script, variables: Mapping[str, int], outputs: int) -> tuple[np.ndarray, list]:
    """The box that the plain comparisons give, and as trees those of them that do not bound an input."""
    indices = np.array([variables.get(name, -1) for name in script.names], int) - outputs
    sides = np.array([sign == "<=" for sign in script.signs], int)
    limits = np.array(script.limits, float) * (1 - 2 * sides)
    taken = (indices >= 0) & np.isfinite(limits)
    box = np.full((2, len(variables) - outputs), -np.inf)
    np.maximum.at(box, (sides[taken], indices[taken]), limits[taken])
    return box, [[script.signs[i], script.names[i], script.limits[i]] for i in np.flatnonzero(~taken)]


def _queries(outer: np.ndarray, conjuncts: Iterable[Formula], inputs: list[str], outputs: int) -> tuple[Query, ...]:
    shared, rest = _separate(conjuncts, partial(_bound, outputs))
    groups: dict[frozenset[Bound], list[Clause]] = {}
    bound_of = cache(partial(_bound, outputs))  # Expanding repeats each inequality in many clauses.
    for clause in logic.expand(And(rest)):
        bounds, unsafe = _separate(clause, bound_of)
        groups.setdefault(frozenset(bounds), []).append(unsafe)
    clauses = [clause for group in groups.values() for clause in group]
    logic.require_at_most(logic.MAX_ENTRIES, 2 * len(groups) * len(inputs), "input bounds over all its boxes")

    outer = _narrowed(outer, shared)
    boxes = [_finite(_narrowed(outer, bounds), inputs) for bounds in groups]
    if clauses and not any(clauses):
        raise ValueError("The file asserts nothing about the outputs. Is it cut short?")
    cases = iter(logic.to_cases(clauses, outputs))
    queries = [
        Query(*box, tuple(next(cases) for _ in group), exact=partial(logic.holds, Or(tuple(map(And, group)))))
        for box, group in zip(boxes, groups.values(), strict=True)
    ]
    inhabited = tuple(query for query in queries if np.all(query.lower <= query.upper))
    if queries and not inhabited:
        lower, upper = boxes[0]
        index = np.argmax(lower > upper)
        raise ValueError(f"{inputs[index]} has lower bound {lower[index]} above upper bound {upper[index]}.")
    return inhabited


def _separate(conjuncts: Iterable[Formula], bound_of: Callable[..., Bound | None]) -> tuple[list[Bound], tuple]:
    """The conjuncts that bound an input, and the others."""
    bounds, rest = [], []
    for part in conjuncts:
        if isinstance(part, Inequality) and (bound := bound_of(part)):
            bounds.append(bound)
        else:
            rest.append(part)
    return bounds, tuple(rest)


def _bound(outputs: int, inequality: Inequality) -> Bound | None:
    """None if it is about the outputs. Rounds inward, so that the box holds exactly the floats that satisfy it."""
    if max(inequality.terms) < outputs:
        return None
    if len(inequality.terms) > 1:
        raise ValueError("An input may be compared only with a constant, not with another input or an output.")
    ((index, coefficient),) = inequality.terms.items()
    plain = coefficient is ONE or coefficient is MINUS_ONE
    exact = inequality.offset if plain else Fraction(inequality.offset) / abs(coefficient)
    limit = -logic.round_down(-exact)
    if inequality.strict and limit == exact:
        limit = math.nextafter(limit, math.inf)
    return int(coefficient.numerator > 0), index - outputs, limit


def _narrowed(box: np.ndarray, bounds: Iterable[Bound]) -> np.ndarray:
    box = box.copy()
    if bounds:
        sides, indices, limits = zip(*bounds, strict=True)
        np.maximum.at(box, (sides, indices), limits)
    return box


def _finite(box: np.ndarray, inputs: list[str]) -> tuple[np.ndarray, np.ndarray]:
    if np.isinf(box).any():
        side, index = np.argwhere(np.isinf(box))[0]
        raise ValueError(f"{inputs[index]} has no {('lower', 'upper')[side]} bound. Every input needs both.")
    return box[0], 0.0 - box[1]
