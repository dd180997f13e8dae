"""Matrices, dense or local, that multiply columns `[width, batch]` on any device."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import NUMPY, Array, Ops, map_arrays
from keras_mnbab.backend.records import T


class Dense(NamedTuple):
    values: Array

    def times(self, xp: Ops, x: Array) -> Array:
        return xp.matmul(self.values, x)

    def transposed_times(self, xp: Ops, x: Array) -> Array:
        return xp.matmul(self.values, x, transposed=True)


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


class Strips(NamedTuple):
    """A matrix whose columns are local, as T strips, each of C consecutive columns and the R rows that use them.

    Nothing as tall as its width is ever gathered. Padding repeats row 0, with values of zero.
    """

    values: Array  # [T, R, C]
    rows: Array  # [T, R]
    height: Array

    def times(self, xp: Ops, x: Array) -> Array:
        strips, columns, batch = xp.shape(self.values)[0], xp.shape(self.values)[2], xp.shape(x)[1]
        return xp.scatter(xp.matmul(self.values, xp.reshape(x, [strips, columns, batch])), self.rows, self.height)

    def transposed_times(self, xp: Ops, x: Array) -> Array:
        strips, columns, batch = xp.shape(self.values)[0], xp.shape(self.values)[2], xp.shape(x)[1]
        return xp.reshape(xp.matmul(self.values, xp.take(x, self.rows), transposed=True), [strips * columns, batch])


Matrix = Dense | Tiles | Strips
M = TypeVar("M", bound=Matrix)


def absolute(matrix: M) -> M:
    return cast(M, matrix._replace(values=np.abs(matrix.values)))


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


def tiled(matrix: csr_array, groups: list[np.ndarray], rounded: Callable[[int], int] = int) -> Tiles:
    """One tile for each group of rows. Their number and shape are `rounded` up."""
    used = [used_columns(matrix[group]) for group in groups]
    shape = tuple(map(rounded, (len(groups), max(map(len, groups)), max(map(len, used)))))
    values, places = np.zeros(shape), np.zeros(matrix.shape[0], np.int32)
    rows, columns = np.zeros(shape[:2], np.int32), np.zeros(shape[::2], np.int32)
    for t, (group, own) in enumerate(zip(groups, used, strict=True)):
        values[t, : len(group), : len(own)] = narrowed(matrix[group], own).toarray()
        rows[t, : len(group)], columns[t, : len(own)] = group, own
        places[group] = t * shape[1] + np.arange(len(group))
    return Tiles(values, rows, columns, places, np.int32(matrix.shape[1]))


def strips_of(matrix: csr_array, columns: int, rounded: Callable[[int], int]) -> Strips:
    """The matrix, whose width is a multiple of `columns`. The strips' height is `rounded` up."""
    pieces = matrix.tobsr((1, columns))
    order = np.argsort(pieces.indices, kind="stable")
    counts = np.bincount(pieces.indices, minlength=matrix.shape[1] // columns)
    places = pieces.indices[order], np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    shape = len(counts), rounded(int(counts.max(initial=0)))
    values, rows = np.zeros((*shape, columns)), np.zeros(shape, np.int32)
    values[places] = pieces.data[order, 0]
    rows[places] = np.repeat(np.arange(matrix.shape[0]), np.diff(pieces.indptr))[order]
    return Strips(values, rows, np.int32(matrix.shape[0]))


def single(record: T, xp: Ops = NUMPY) -> T:
    """The record with float32 in place of float64."""
    return map_arrays(lambda x: xp.cast(x, "float32") if x.dtype == "float64" else x, record)
