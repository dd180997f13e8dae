"""The symbolic outputs that `Verifier.prove` hands to a property, and the conditions built from them.

Both follow NumPy: they index, broadcast and combine entry by entry.

    lambda y: (y[0] > y[1:]).all() | (y @ [1, 2, 3] <= 5)
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from keras_mnbab import logic
from keras_mnbab.graph.model import Layout
from keras_mnbab.logic import And, Formula, Linear, Or

Axis = int | tuple[int, ...] | None


class _Symbolic:
    """An array of symbolic entries."""

    __array_ufunc__ = None  # Makes `array * y` and `array < y` call our reflected operators.

    def __init__(self, entries: Any) -> None:
        self.entries = np.asarray(entries, dtype=object)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Self:
        try:
            return type(self)(self.entries[key])
        except IndexError as error:
            raise IndexError(f"Cannot take {key!r} from shape {self.shape}, which has no batch axis: {error}") from None

    def reshape(self, *shape: Any) -> Self:
        return type(self)(self.entries.reshape(*shape))

    def flatten(self) -> Self:
        return self.reshape(-1)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A property has no truth value yet, so `and`, `or`, `not`, `if`, `max` and `a < b < c` cannot work on it. "
            "Use `&`, `|` and `~`, with each comparison in parentheses: `(0 < y[0]) & (y[0] < 1)`."
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape})"


class Condition(_Symbolic):
    """An array of and/or formulas over the outputs. A property holds when every entry does."""

    def __and__(self, other: Any) -> "Condition":
        return self._join(And, other)

    def __or__(self, other: Any) -> "Condition":
        return self._join(Or, other)

    __rand__ = __and__
    __ror__ = __or__

    def __invert__(self) -> "Condition":
        return Condition(_each(logic.negate, self.entries))

    def all(self, axis: Axis = None, out: None = None) -> "Condition":
        """Whether every entry holds, along `axis` or overall. `out` is there for `np.all`."""
        return self._reduce(And, axis)

    def any(self, axis: Axis = None, out: None = None) -> "Condition":
        """Whether some entry holds, along `axis` or overall. `out` is there for `np.any`."""
        return self._reduce(Or, axis)

    def _join(self, kind: type[And] | type[Or], other: Any) -> "Condition":
        return Condition(_each(lambda *parts: logic.join(kind, parts), self.entries, _formulas(other)))

    def _reduce(self, kind: type[And] | type[Or], axis: Axis) -> "Condition":
        if not self.entries.size:
            raise ValueError(f"The property compares nothing: its shape is {self.shape}. Check its slices.")
        return Condition(_along(partial(logic.join, kind), self.entries, axis))


def _arithmetic(operation: Callable[[Any, Any], Any], *, reflected: bool = False) -> Callable[..., "Expression"]:
    def method(self: "Expression", other: Any) -> "Expression":
        operands = (self.entries, _linears(other))
        return Expression(operation(*(operands[::-1] if reflected else operands)))

    return method


def _comparison(operator: str) -> Callable[..., Any]:
    def method(self: "Expression", other: Any) -> Condition:
        return Condition(_each(lambda left, right: logic.compare(left, operator, right), self.entries, _linears(other)))

    return method


def _nonlinear(advice: str) -> Callable[..., NoReturn]:
    def method(*_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"A property must be linear. {advice}")

    return method


class Expression(_Symbolic):
    """An array of linear functions of the outputs."""

    __add__ = __radd__ = _arithmetic(np.add)
    __mul__ = __rmul__ = _arithmetic(np.multiply)
    __sub__ = _arithmetic(np.subtract)
    __rsub__ = _arithmetic(np.subtract, reflected=True)
    __truediv__ = _arithmetic(np.divide)
    __rtruediv__ = _arithmetic(np.divide, reflected=True)
    __matmul__ = _arithmetic(np.matmul)
    __rmatmul__ = _arithmetic(np.matmul, reflected=True)

    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__ = _comparison("==")
    __ne__ = _comparison("!=")

    def __neg__(self) -> "Expression":
        return Expression(-self.entries)

    def sum(self, axis: Axis = None, out: None = None) -> "Expression":
        """The sum along `axis`, or of all entries. `out` is there for `np.sum`."""
        return Expression(_along(Linear.total, self.entries, axis))

    def mean(self, axis: Axis = None, dtype: None = None, out: None = None) -> "Expression":
        """The mean along `axis`, or of all entries. `dtype` and `out` are there for `np.mean`."""
        total = self.sum(axis)
        return total * total.entries.size / self.entries.size

    __abs__ = _nonlinear("Write `abs(a) <= b` as `(-b <= a) & (a <= b)`.")
    __pow__ = _nonlinear("Write `a**2 <= b**2` as `(-b <= a) & (a <= b)`.")
    max = min = _nonlinear("Write `y.max() < b` as `(y < b).all()`, and `y.min() < b` as `(y < b).any()`.")
    argmax = argmin = _nonlinear("Write `y.argmax() == k` as `y[k] > y[np.arange(len(y)) != k]`.")

    def __and__(self, other: Any) -> NoReturn:
        raise TypeError("`&` and `|` join comparisons, each in its own parentheses: `(y[0] > 0) & (y[1] > 0)`.")

    __rand__ = __or__ = __ror__ = __and__


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def _along(combine: Callable[[Any], Any], array: np.ndarray, axis: Axis) -> np.ndarray:
    """`combine` of all the entries along `axis` at once. Taking them two at a time would cost their count squared."""
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    kept = moved.shape[: array.ndim - len(axes)]
    return np.array([combine(moved[(*index, ...)].ravel()) for index in np.ndindex(kept)], object).reshape(kept)


def _linears(value: Any) -> np.ndarray:
    if isinstance(value, Expression):
        return value.entries
    if isinstance(value, Condition) or np.asarray(value).dtype.kind not in "biuf":
        raise TypeError(f"Outputs combine with outputs, numbers and arrays of numbers. Received: {value!r}.")
    return _each(Linear.number, np.asarray(value))


def _formulas(value: Any) -> np.ndarray:
    if isinstance(value, Condition):
        return value.entries
    if isinstance(value, Expression) or np.asarray(value).dtype != bool:
        raise TypeError(f"`&` and `|` join comparisons, each in its own parentheses. Received: {value!r}.")
    return _each(logic.constant, np.asarray(value))


def unsafe_formula(condition: Callable[[Any], Any], outputs: Layout) -> Formula:
    """The formula over the flat outputs that is true exactly where `condition` fails."""
    if not callable(condition):
        raise TypeError(f"Expected a function of the outputs, such as `lambda y: y[0] > 0`. Received: {condition!r}.")
    variables = outputs.split(_each(Linear.variable, np.arange(outputs.size)))
    answer = condition(outputs.pack([Expression(entries) for entries in variables]))
    if not isinstance(answer, Condition):
        raise TypeError(
            f"The property must return a comparison of the outputs, or several joined by `&` or `|`. "
            f"Received: {answer!r}."
        )
    return logic.negate(answer.all().entries.item())
