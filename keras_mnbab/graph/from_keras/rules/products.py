"""Dense layers, matrix products and their relatives."""

import math
import string
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import piecewise
from keras_mnbab.graph.from_keras.registry import Value, layers, operations
from keras_mnbab.graph.from_keras.rules.axes import moved
from keras_mnbab.graph.from_keras.rules.elementwise import multiply
from keras_mnbab.graph.tensor import Tensor

Labelled = tuple[Any, list[int]]
"""An operand with a number for each axis, as in the list form of `np.einsum`."""


def biased(x: Tensor, bias: np.ndarray | None) -> Tensor:
    return x if bias is None else x + bias


@layers("Dense")
def _dense(x: Tensor, *, kernel: np.ndarray, bias: np.ndarray | None) -> Tensor:
    return biased(x @ kernel, bias)


@layers("EinsumDense")
def _einsum_dense(x: Tensor, *, equation: str, kernel: np.ndarray, bias: np.ndarray | None) -> Tensor:
    return biased(_einsum(x, kernel, subscripts=equation), bias)


@layers("Dot")
def _dot_layer(inputs: Sequence[Value], *, axes: int | Sequence[int], normalize: bool) -> Tensor:
    if normalize:
        raise UnsupportedModelError("It divides by the norms of its inputs. Use normalize=False.")
    first, second = inputs
    left, right = np.broadcast_to(axes, 2)
    result = _paired(first, second, [left], [right], shared=1)
    return result[:, None] if result.ndim == 1 else result


@operations("matmul")
def _matmul(x1: Any, x2: Any) -> Tensor:
    if isinstance(x1, Tensor) and isinstance(x2, Tensor):
        return _einsum(x1, x2, subscripts="...ij,...jk->...ik")
    return x1 @ x2


@operations("dot")
def _dot(x1: Value, x2: Value) -> Tensor:
    return _paired(x1, x2, [-1], [-min(_rank(x2), 2)]) if _rank(x1) and _rank(x2) else multiply(x1, x2)


operations("inner")(lambda x1, x2: _paired(x1, x2, [-1], [-1]))


@operations("tensordot")
def _tensordot(x1: Value, x2: Value, *, axes: Any) -> Tensor:
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.ravel, axes)
    return _paired(x1, x2, left, right)


@operations("trace")
def _trace(x: Tensor, *, offset: int, axis1: int, axis2: int) -> Tensor:
    return piecewise.reduce_sum(x.rearranged(lambda index: index.diagonal(offset, axis1, axis2)), -1)


@operations("einsum")
def _einsum(*operands: Value, subscripts: str) -> Tensor:
    """Letters are labelled from 0, and the axes under an ellipsis from -1, right to left."""
    terms, arrow, result = subscripts.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        result = "." + "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))

    def labels(term: str, extra: int) -> list[int]:
        return [label for c in term for label in (range(-extra, 0) if c == "." else [string.ascii_letters.index(c)])]

    labelled = [(x, labels(t, _rank(x) - len(t) + 1)) for x, t in zip(operands, terms.split(","), strict=True)]
    return _contracted(labelled, labels(result, -min(0, *(label for _, axes in labelled for label in axes))))


def _rank(x: Any) -> int:
    return x.ndim if isinstance(x, Tensor) else np.ndim(x)


def _paired(x1: Value, x2: Value, left: Any, right: Any, shared: int = 0) -> Tensor:
    """The sum of products over pairs of axes. The first `shared` axes are common to both operands."""
    first = list(range(_rank(x1)))
    second = [axis if axis < shared else len(first) + axis for axis in range(_rank(x2))]
    for i, j in zip(left, right, strict=True):
        second[j] = first[i]
    summed = {first[i] for i in left}
    return _contracted([(x1, first), (x2, second)], [a for a in first + second[shared:] if a not in summed])


def _contracted(operands: Sequence[Labelled], result: list[int]) -> Tensor:
    """The product of the operands, summed over every label that `result` lacks."""
    labels = list(dict.fromkeys(label for _, axes in operands for label in axes))
    x = reduce(multiply, [_aligned(*operand, labels) for operand in operands if isinstance(operand[0], Tensor)])
    constants = [_aligned(*operand, labels) for operand in operands if not isinstance(operand[0], Tensor)]
    kernel = reduce(np.multiply, constants, np.ones([1] * len(labels)))

    summed = [axis for axis, label in enumerate(labels) if label not in result]
    shape = np.broadcast_shapes(x.shape, kernel.shape)

    def gathered(array: np.ndarray) -> np.ndarray:
        """The summed axes, at their full sizes, as one last axis."""
        sizes = [shape[axis] if axis in summed else size for axis, size in enumerate(array.shape)]
        rows = np.moveaxis(np.broadcast_to(array, sizes), summed, range(-len(summed), 0))
        return rows.reshape((*rows.shape[: len(result)], math.prod(shape[axis] for axis in summed)))

    product = x.rearranged(gathered).contract(gathered(kernel)[..., None])[..., 0]
    return moved(product, range(len(result)), [result.index(label) for label in labels if label in result])


def _aligned(x: Any, axes: list[int], labels: list[int]) -> Any:
    """An operand with one axis for each of `labels`, of size 1 where it lacks that label."""

    def align(array: np.ndarray) -> np.ndarray:
        places = [labels.index(label) for label in axes]
        missing = [place for place in range(len(labels)) if place not in places]
        return np.expand_dims(np.einsum(array, places, sorted(set(places))), missing)

    return x.rearranged(align) if isinstance(x, Tensor) else align(np.asarray(x, np.float64))
