"""Symbolic tensors: readers compute with them as with NumPy arrays, and a `Graph` is the record.

    tape = Tape([(1, 4)])
    (x,) = tape.inputs
    graph = tape.finish([(x @ kernel + bias).apply("relu")])

A tensor is only a shaped table of positions in one flat value, so moving entries about costs no node.
Each arithmetic step of the model stays a node of its own: the rounding margins are sized from those steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.nodes import Activation, Affine, Graph, Node, Softmax

ZERO = -1
"""The position of an entry that is the constant 0, such as padding."""

MAX_CONNECTIONS = 200_000_000
"""The most weights a graph may hold, counting a convolution's once for each position."""


class Tape:
    """Records nodes. `inputs` are tensors of the given shapes, laid end to end in value 0."""

    def __init__(self, shapes: Sequence[Sequence[int]]):
        self._connections = 0
        self.require_room(sum(map(math.prod, shapes)))
        ends = np.cumsum([0, *map(math.prod, shapes)])
        self.inputs = [
            Tensor(self, 0, np.arange(start, end).reshape(shape))
            for start, end, shape in zip(ends, ends[1:], shapes, strict=False)
        ]
        self.nodes: list[Node] = []
        self.sizes = [int(ends[-1])]

    def require_room(self, connections: int) -> None:
        """Refuses the model if it cannot take this many more connections. Call it before allocating them."""
        if self._connections + connections > MAX_CONNECTIONS:
            raise UnsupportedModelError(
                f"The model has more than the limit of {MAX_CONNECTIONS:,} connections. Use a smaller model or input."
            )

    def record(self, node: Node, shape: Sequence[int]) -> Tensor:
        self.nodes.append(node)
        self.sizes.append(math.prod(shape))
        return Tensor(self, len(self.nodes), np.arange(self.sizes[-1]).reshape(shape))

    def matrix(self, source: int, index: np.ndarray, weights: ArrayLike) -> tuple[int, csr_array]:
        """A term of an `Affine`, with one row for each vector along the last axis: `weights . value[index]`."""
        index, weights = np.broadcast_arrays(index.astype(np.int32), np.asarray(weights, np.float64))
        self.require_room(index.size)
        self._connections += index.size
        used = (index != ZERO) & (weights != 0)
        starts = np.r_[0, np.cumsum(used.sum(-1))].astype(np.int32)
        return source, csr_array((weights[used], index[used], starts), shape=(len(starts) - 1, self.sizes[source]))

    def finish(self, outputs: Sequence[Tensor | np.ndarray]) -> Graph:
        """The graph of `outputs`, flattened and laid end to end, without the nodes that they do not need."""
        needed = {self.concatenate([output.reshape(-1) for output in outputs], 0).value}
        for value in range(len(self.nodes), 0, -1):
            if value in needed:
                needed.update(self.nodes[value - 1].sources)
        renumbered = {value: i for i, value in enumerate(sorted(needed | {0}))}
        nodes = [
            replace(node, terms=tuple((renumbered[source], matrix) for source, matrix in node.terms))
            if isinstance(node, Affine)
            else replace(node, source=renumbered[node.source])
            for value, node in enumerate(self.nodes, 1)
            if value in needed
        ]
        return Graph(self.sizes[0], tuple(nodes))

    def concatenate(self, parts: Sequence[Tensor | np.ndarray], axis: int) -> Tensor:
        """Like `np.concatenate`, for tensors and constants."""
        bias = np.concatenate(
            [np.zeros(p.shape) if isinstance(p, Tensor) else p for p in parts], axis, dtype=np.float64
        )
        terms = []
        for source in dict.fromkeys(p.value for p in parts if isinstance(p, Tensor)):
            pieces = [p.index if isinstance(p, Tensor) and p.value == source else np.full(p.shape, ZERO) for p in parts]
            terms.append(self.matrix(source, np.concatenate(pieces, axis)[..., None], 1))
        return self.record(Affine(tuple(terms), bias.ravel()), bias.shape)

    def combine(self, terms: Sequence[tuple[ArrayLike, Tensor]], bias: ArrayLike = 0) -> Tensor:
        """`bias + sum(factor * tensor for factor, tensor in terms)`, with broadcasting."""
        shape = np.broadcast_shapes(np.shape(bias), *(s for f, t in terms for s in (np.shape(f), t.shape)))
        self.require_room(len(terms) * math.prod(shape))
        matrices = tuple(
            self.matrix(t.value, np.broadcast_to(t.index, shape)[..., None], np.asarray(f)[..., None]) for f, t in terms
        )
        return self.record(Affine(matrices, np.broadcast_to(np.asarray(bias, np.float64), shape).flatten()), shape)


@dataclass(frozen=True, eq=False)
class Tensor:
    """The entries `index` of the tape's flat value number `value`."""

    tape: Tape
    value: int
    index: np.ndarray

    __array_ufunc__ = None  # so that `array * tensor` reaches `__rmul__`

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape

    @property
    def ndim(self) -> int:
        return self.index.ndim

    def rearranged(self, move: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        """The result of a NumPy function that only moves, repeats or drops entries, or inserts `ZERO`."""
        return Tensor(self.tape, self.value, np.asarray(move(self.index)))

    def reshape(self, shape: int | Sequence[int]) -> Tensor:
        return self.rearranged(lambda index: index.reshape(shape))

    def transpose(self, axes: Sequence[int] | None = None) -> Tensor:
        return self.rearranged(lambda index: index.transpose(axes))

    def __getitem__(self, key: Any) -> Tensor:
        return self.rearranged(lambda index: index[key])

    def __add__(self, other: Tensor | ArrayLike) -> Tensor:
        if isinstance(other, Tensor):
            return self.tape.combine([(1, self), (1, other)])
        return self.tape.combine([(1, self)], other)

    def __sub__(self, other: Tensor | ArrayLike) -> Tensor:
        if isinstance(other, Tensor):
            return self.tape.combine([(1, self), (-1, other)])
        return self + -np.asarray(other, np.float64)

    def __rsub__(self, other: ArrayLike) -> Tensor:
        return self.tape.combine([(-1, self)], other)

    def __mul__(self, other: Tensor | ArrayLike) -> Tensor:
        return self.tape.combine([(_constant(other, "a product of"), self)])

    def __truediv__(self, other: Tensor | ArrayLike) -> Tensor:
        return self * (1 / _constant(other, "a quotient of"))

    def __neg__(self) -> Tensor:
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__

    def contract(self, kernel: Tensor | ArrayLike) -> Tensor:
        """`out[..., r] = sum_k self[..., k] * kernel[..., k, r]`, with the leading axes broadcast."""
        weights = np.swapaxes(_constant(kernel, "a matrix product of"), -1, -2)
        shape = np.broadcast_shapes(self.index[..., None, :].shape, weights.shape)[:-1]
        term = self.tape.matrix(self.value, self.index[..., None, :], weights)
        return self.tape.record(Affine((term,), np.zeros(math.prod(shape))), shape)

    def mixed(self, matrix: csr_array) -> Tensor:
        """`matrix` times each vector along the last axis, with connections only for its stored entries."""
        counts = np.diff(matrix.indptr)
        filled = np.arange(counts.max()) < counts[:, None]
        columns, weights = np.zeros(filled.shape, int), np.zeros(filled.shape)
        columns[filled], weights[filled] = matrix.indices, matrix.data
        self.tape.require_room(self.index[..., 0].size * filled.size)
        return self[..., columns].contract(weights[..., None])[..., 0]

    def __matmul__(self, other: Tensor | ArrayLike) -> Tensor:
        kernel = _constant(other, "a matrix product of")
        if kernel.ndim == 1:
            return self.contract(kernel[:, None])[..., 0]
        return self.contract(kernel[..., None, :, :] if self.ndim > 1 else kernel)

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        def flipped(x: np.ndarray) -> np.ndarray:
            return np.swapaxes(x, -1, -2) if x.ndim > 1 else x

        product = self.rearranged(flipped) @ flipped(np.asarray(other))
        return product.rearranged(flipped) if min(self.ndim, np.ndim(other)) > 1 else product

    def whole(self) -> Tensor:
        """The same tensor, as all of one value in row-major order."""
        if np.array_equal(self.index.ravel(), np.arange(self.tape.sizes[self.value])):
            return self
        return self * 1

    def apply(self, function: str) -> Tensor:
        """An activation: "relu", or a key of `SMOOTH`. It acts on the value itself if the tensor holds all of it."""
        size = self.tape.sizes[self.value]
        uses = np.bincount(self.index.ravel() - ZERO, minlength=size + 1)
        if not uses[1:].all() or (uses[0] and function != "relu"):
            return (self * 1).apply(function)
        return Tensor(self.tape, self.tape.record(Activation(self.value, function), (size,)).value, self.index)

    def softmax(self) -> Tensor:
        """The softmax along the last axis."""
        return self.tape.record(Softmax(self.whole().value, self.shape[-1]), self.shape)


def _constant(operand: Tensor | ArrayLike, operation: str) -> np.ndarray:
    if isinstance(operand, Tensor):
        raise UnsupportedModelError(f"It takes {operation} two values that both depend on the input.")
    return np.asarray(operand, np.float64)
