"""Records: nested tuples and named tuples of arrays, with `None` for a field that is not in use."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def map_arrays(function: Callable[..., Any], record: T, *others: Any) -> T:
    if not isinstance(record, tuple):
        return record if record is None else function(record, *others)
    fields = [map_arrays(function, *group) for group in zip(record, *others, strict=True)]
    rebuild: Any = getattr(type(record), "_make", tuple)
    return rebuild(fields)


def arrays_of(record: Any) -> list[Any]:
    found: list[Any] = []
    map_arrays(found.append, record)
    return found


def filled(record: T, arrays: Sequence[Any]) -> T:
    """The inverse of `arrays_of`."""
    remaining = iter(arrays)
    return map_arrays(lambda _: next(remaining), record)


def take(record: T, index: Any) -> T:
    """Some of a record's columns."""
    return map_arrays(lambda x: x[..., index], record)


def columns_of(record: Any) -> list[list[np.ndarray]]:
    """Each column's arrays, as copies that do not keep the record alive."""
    fields = ([array[..., i].copy() for i in range(array.shape[-1])] for array in arrays_of(record))
    return list(map(list, zip(*fields, strict=True)))


def from_columns(like: T, columns: Sequence[list[np.ndarray]]) -> T:
    """The inverse of `columns_of`."""
    return filled(like, [np.ascontiguousarray(np.array(field).T) for field in zip(*columns, strict=True)])


def side_by_side(records: Sequence[T]) -> T:
    return records[0] if len(records) == 1 else map_arrays(lambda *x: np.concatenate(x, axis=-1), *records)


def joined(records: Sequence[T]) -> T:
    """The records one above another."""
    return map_arrays(lambda *x: np.concatenate(x), *records)
