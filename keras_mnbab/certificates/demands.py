"""What the checker demands of every step before it uses it. Nothing in a certificate is taken on trust."""

from typing import Any, Generic

import numpy as np

from keras_mnbab.backend import map_arrays
from keras_mnbab.backend.records import T, columns_of, from_columns
from keras_mnbab.bounds.backsubstitution import Duals
from keras_mnbab.errors import CertificateError


def require(condition: Any, complaint: str) -> None:
    if not np.all(condition):
        raise CertificateError(f"The certificate is rejected: {complaint}.")


def require_fit(condition: Any) -> None:
    require(condition, "one of its steps does not fit this model and property")


def indices(index: Any, count: int, length: int | None = None) -> Any:
    """`index`, if it has `length` entries, or at least one, and all lie below `count`."""
    require_fit(np.size(index) > 0 if length is None else len(index) == length)
    require_fit((index >= 0) & (index < count))
    return index


def fitted(evidence: Duals, columns: int, neurons: int, box_cuts: bool, *more: int | None) -> Duals:
    """`evidence`, if it has every array that it should. `more` is the height of each that plain duals leave out."""
    tilts = neurons if box_cuts else None
    for x, height in zip(evidence, (neurons, neurons, tilts, tilts, *more, *[None] * 4), strict=False):
        require_fit(x is None if height is None else x is not None and x.shape == (height, columns))
    return evidence


class Open(Generic[T]):
    """The subproblems or boxes still to be closed, by number. Together they cover all that is not ruled out."""

    def __init__(self, whole: T):
        self._like, self._columns, self._numbered = map_arrays(lambda _: 0, whole), dict[int, Any](), 0
        self.add(whole)

    def __len__(self) -> int:
        return len(self._columns)

    def add(self, record: T) -> None:
        """Under the next numbers."""
        columns = columns_of(record)
        self._columns.update(enumerate(columns, self._numbered))
        self._numbered += len(columns)

    def pop(self, numbers: np.ndarray) -> T:
        require_fit(len(numbers))
        columns = [self._columns.pop(number, None) for number in numbers.tolist()]
        require([column is not None for column in columns], "a step is about a part of the region that is not open")
        return from_columns(self._like, columns)

    def put_back(self, numbers: np.ndarray, record: T) -> None:
        self._columns.update(zip(numbers.tolist(), columns_of(record), strict=True))
