"""Matrices, dense or local, that multiply columns `[width, batch]` on any device."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import Array, Ops


class Dense(NamedTuple):
    values: Array

    def times(self, xp: Ops, x: Array) -> Array:
        return xp.matmul(self.values, x)

    def transposed_times(self, xp: Ops, x: Array) -> Array:
        return xp.matmul(self.values, x, transposed=True)

    def absolute(self, xp: Ops) -> Self:
        return self._replace(values=xp.abs(self.values))


class Tiles(NamedTuple):
    """A sparse matrix as T dense tiles, each of R rows and the C columns that those rows use.

    Padding repeats row 0 or column 0, with values of zero.
    """

    values: Array  # [T, R, C]
    rows: Array  # [T, R]
    columns: Array  # [T, C]
    places: Array  # [height]: where each row is in `rows.ravel()`
    width: Array

    def times(self, xp: Ops, x: Array) -> Array:
        product = xp.matmul(self.values, xp.take(x, self.columns))
        tiles, rows, batch = (xp.shape(product)[axis] for axis in range(3))
        return xp.take(xp.reshape(product, [tiles * rows, batch]), self.places)

    def transposed_times(self, xp: Ops, x: Array) -> Array:
        return xp.scatter(xp.matmul(self.values, xp.take(x, self.rows), transposed=True), self.columns, self.width)

    def absolute(self, xp: Ops) -> Self:
        return self._replace(values=xp.abs(self.values))


class Stack(NamedTuple):
    """Tiled matrices, one above another."""

    parts: tuple[Tiles, ...]

    def times(self, xp: Ops, x: Array) -> Array:
        return xp.concat([part.times(xp, x) for part in self.parts])

    def transposed_times(self, xp: Ops, x: Array) -> Array:
        pieces = xp.split(x, [xp.shape(part.places)[0] for part in self.parts])
        first, *rest = (part.transposed_times(xp, piece) for part, piece in zip(self.parts, pieces, strict=True))
        return sum(rest, first)

    def absolute(self, xp: Ops) -> Self:
        return self._replace(parts=tuple(part.absolute(xp) for part in self.parts))


Matrix = Dense | Tiles | Stack


def neighbourhoods(positions: np.ndarray, size: int) -> list[np.ndarray]:
    """Indices of `positions` `[n, axes]` in equal groups of at most `size`, by halving along the widest axis."""

    def halved(group: np.ndarray, parts: int) -> list[np.ndarray]:
        if parts == 1:
            return [group]
        group = group[np.argsort(positions[group, np.ptp(positions[group], axis=0).argmax()], kind="stable")]
        cut = len(group) * (parts // 2) // parts
        return halved(group[:cut], parts // 2) + halved(group[cut:], parts - parts // 2)

    return halved(np.arange(len(positions)), max(1, -(-len(positions) // size)))


def used_columns(matrix: csr_array) -> np.ndarray:
    used = np.zeros(matrix.shape[1], bool)
    used[matrix.indices] = True
    return np.flatnonzero(used)


def narrowed(matrix: csr_array, columns: np.ndarray) -> csr_array:
    """`matrix[:, columns]`, where `columns` holds every column in use."""
    renumbered = np.empty(matrix.shape[1], np.int32)
    renumbered[columns] = np.arange(len(columns))
    return csr_array((matrix.data, renumbered[matrix.indices], matrix.indptr), (matrix.shape[0], len(columns)))


def sparse(block: np.ndarray, columns: np.ndarray, width: int) -> csr_array:
    """The matrix that has `block` in `columns`."""
    used = block != 0
    starts = np.r_[0, np.cumsum(np.count_nonzero(used, axis=1))].astype(np.int32)
    return csr_array(
        (block[used], np.broadcast_to(columns.astype(np.int32), block.shape)[used], starts), (len(block), width)
    )


def product(dense: np.ndarray, matrix: csr_array) -> np.ndarray:
    """`dense @ matrix`. BLAS is so much faster that it pays to fill in the zeros, unless nearly all entries are."""
    entries = matrix.shape[0] * matrix.shape[1]
    if matrix.nnz * len(dense) * 10 < entries * (len(dense) + 30):
        return (matrix.T @ dense.T).T
    if entries <= 2**22 or matrix.shape[0] == 1:
        return dense @ matrix.toarray()
    half = matrix.shape[0] // 2
    return product(dense[:, :half], matrix[:half]) + product(dense[:, half:], matrix[half:])


def tiled(matrix: csr_array, groups: list[np.ndarray]) -> Tiles:
    """One tile for each group of rows."""
    used = [used_columns(matrix[group]) for group in groups]
    shape = len(groups), max(map(len, groups)), max(map(len, used))
    values, places = np.zeros(shape), np.zeros(matrix.shape[0], np.int32)
    rows, columns = np.zeros(shape[:2], np.int32), np.zeros(shape[::2], np.int32)
    for t, (group, own) in enumerate(zip(groups, used, strict=True)):
        values[t, : len(group), : len(own)] = narrowed(matrix[group], own).toarray()
        rows[t, : len(group)], columns[t, : len(own)] = group, own
        places[group] = t * shape[1] + np.arange(len(group))
    return Tiles(values, rows, columns, places, np.int32(matrix.shape[1]))
