"""A graph as layers: each is one matrix, with the graph's affine steps folded into it, and one activation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack

from keras_mnbab.backend import NUMPY
from keras_mnbab.bounds.matrices import Dense, Tiles, absolute, neighbourhoods, tiled
from keras_mnbab.graph.nodes import Activation, Affine, Graph, activate, with_data

TILE_ROWS = 128


@dataclass(frozen=True, eq=False)
class Layer:
    """`function(weights @ concat(values[sources]) + bias)`. Value 0 is the input, and layer i gives value i + 1.

    `sizes` and `bias_size` are what `weights` and `bias` would be had every folded number been positive, so they
    bound each term that the model sums on the way.
    """

    sources: tuple[int, ...]
    weights: Dense | Tiles
    bias: np.ndarray  # [n, 1]
    sizes: Dense | Tiles
    bias_size: np.ndarray
    function: str  # "linear", "relu", or a key of `SMOOTH`
    terms: int  # at least the number of roundings behind any one output
    positions: np.ndarray  # [n, axes]: the middle of each neuron's receptive field

    @cached_property
    def squares(self) -> Dense | Tiles:
        return self.sizes._replace(values=self.sizes.values**2)

    def activate(self, z: np.ndarray) -> np.ndarray:
        return z if self.function == "linear" else activate(self.function, z).astype(z.dtype, copy=False)

    def read(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """This layer's part of one `[size, batch]` array per value."""
        return values[self.sources[0]] if len(self.sources) == 1 else np.concatenate([values[s] for s in self.sources])

    def magnitude(self, magnitudes: Sequence[np.ndarray]) -> np.ndarray:
        """The most that the terms of each sum add up to, unsigned, when the values are within `magnitudes`."""
        return self.sizes.times(NUMPY, self.read(magnitudes)) + self.bias_size


@dataclass(frozen=True, eq=False)
class Network:
    """The last layer is linear, and gives the outputs. `precision` is the machine epsilon of the real model."""

    inputs: int
    layers: tuple[Layer, ...]
    precision: float
    order: np.ndarray  # of the inputs, such that any run of them lies close together

    @cached_property
    def widths(self) -> list[int]:
        return [self.inputs, *(len(layer.bias) for layer in self.layers)]

    @cached_property
    def depth(self) -> int:
        return sum(layer.function != "linear" for layer in self.layers)

    @cached_property
    def work(self) -> int:
        """Multiply-adds in one pass."""
        return sum(layer.weights.values.size for layer in self.layers)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The outputs `[outputs, B]` for inputs `[inputs, B]`."""
        values = [x]
        for layer in self.layers:
            values.append(layer.activate(layer.weights.times(NUMPY, layer.read(values)) + layer.bias))
        return values[-1]

    def hand_back(self, layer: Layer, coefficients: np.ndarray, pending: dict[int, np.ndarray]) -> None:
        """Add coefficients on what `layer` reads to those `pending` on each value."""
        pieces = NUMPY.split(coefficients, [self.widths[source] for source in layer.sources])
        for source, piece in zip(layer.sources, pieces, strict=True):
            pending[source] = pending[source] + piece if source in pending else piece


class _Form(NamedTuple):
    """A graph's value in terms of the layers' values. Each matrix and the bias come as (signed, unsigned)."""

    matrices: dict[int, tuple[csr_array, csr_array]]
    bias: tuple[np.ndarray, np.ndarray]
    terms: int


def _unit(value: int, size: int) -> _Form:
    identity = eye_array(size, format="csr")
    return _Form({value: (identity, identity)}, (np.zeros(size), np.zeros(size)), 0)


def _is_identity(matrix: csr_array) -> bool:
    steps = np.arange(matrix.shape[0] + 1)
    return (
        matrix.shape[0] == matrix.shape[1] == matrix.nnz
        and np.array_equal(matrix.indptr, steps)
        and np.array_equal(matrix.indices, steps[:-1])
        and bool((matrix.data == 1).all())
    )


def _product(left: csr_array, right: csr_array) -> csr_array:
    return right if _is_identity(left) else left if _is_identity(right) else left @ right


def _fold(node: Affine, forms: list[_Form]) -> _Form:
    matrices: dict[int, tuple[csr_array, csr_array]] = {}
    bias, bias_size, terms = node.bias, np.abs(node.bias), 0
    for source, matrix in node.terms:
        form, size = forms[source], with_data(matrix, np.abs(matrix.data))
        bias, bias_size = bias + matrix @ form.bias[0], bias_size + size @ form.bias[1]
        terms += form.terms + int(np.diff(matrix.indptr).max(initial=0)) + 8  # 8: a reader's own arithmetic
        for value, (signed, unsigned) in form.matrices.items():
            pair = _product(matrix, signed), _product(size, unsigned)
            if value in matrices:
                pair = matrices[value][0] + pair[0], matrices[value][1] + pair[1]
            matrices[value] = pair
    return _Form(matrices, (bias, bias_size), terms)


def _finest(sizes: np.ndarray) -> float:
    """The least that is not zero, or 1."""
    return float(sizes.min(initial=1) or sizes.min(where=sizes > 0, initial=1))


def _worth_folding(matrix: csr_array, form: _Form) -> bool:
    """Whether the product has about as few entries as its factors, and none that could underflow."""
    finest = min(map(_finest, (form.bias[1], *(unsigned.data for _, unsigned in form.matrices.values()))))
    if finest < 1 and finest * _finest(np.abs(matrix.data)) < 2.0**-900:
        return False
    lengths = sum((np.diff(unsigned.indptr) for _, unsigned in form.matrices.values()), np.zeros(matrix.shape[1], int))
    return bool(np.bincount(matrix.indices, minlength=len(lengths)) @ lengths <= 2 * (matrix.nnz + lengths.sum()))


def _cancels(signed: csr_array, unsigned: csr_array) -> bool:
    """Whether folding may have added terms of opposite signs."""
    pairs = (signed.indptr, unsigned.indptr), (signed.indices, unsigned.indices), (np.abs(signed.data), unsigned.data)
    return not all(np.array_equal(*pair) for pair in pairs)


def _layer(form: _Form, function: str, positions: list[np.ndarray]) -> Layer:
    nothing = csr_array((len(form.bias[0]), len(positions[0])))
    matrices = form.matrices or {0: (nothing, nothing)}
    sides = zip(*matrices.values(), strict=True)
    signed, unsigned = (hstack(side, format="csr") if side[1:] else side[0] for side in sides)
    reached = with_data(unsigned, np.ones(unsigned.nnz)) @ np.concatenate([positions[value] for value in matrices])
    middles = reached / np.maximum(np.diff(unsigned.indptr), 1)[:, None]
    is_dense = unsigned.shape[0] * unsigned.shape[1] <= max(3 * unsigned.nnz, 2**17)
    groups = [] if is_dense else neighbourhoods(middles, TILE_ROWS)

    def packed(matrix: csr_array) -> Dense | Tiles:
        return Dense(matrix.toarray()) if is_dense else tiled(matrix, groups)

    weights = packed(signed)
    sizes = packed(unsigned) if _cancels(signed, unsigned) else absolute(weights)
    terms = form.terms + weights.values.shape[-1] + 8
    return Layer(
        tuple(matrices), weights, form.bias[0][:, None], sizes, form.bias[1][:, None], function, terms, middles
    )


def _grid(shapes: Sequence[tuple[int, ...]]) -> np.ndarray:
    axes = max(1, *map(len, shapes))
    return np.concatenate([np.indices((1,) * (axes - len(s)) + s, float).reshape(axes, -1).T for s in shapes])


def lower(graph: Graph, shapes: Sequence[tuple[int, ...]], precision: float) -> Network:
    """The layers of a graph that has no `Softmax`, and whose inputs have `shapes`."""
    layers: list[Layer] = []
    positions, forms = [_grid(shapes)], [_unit(0, graph.inputs)]

    def emit(form: _Form, function: str) -> _Form:
        layers.append(_layer(form, function, positions))
        positions.append(layers[-1].positions)
        return _unit(len(layers), len(positions[-1]))

    for node in graph.nodes:
        if isinstance(node, Activation):
            forms.append(emit(forms[node.source], node.function))
            continue
        assert isinstance(node, Affine)
        for source, matrix in node.terms:
            if not _worth_folding(matrix, forms[source]):
                forms[source] = emit(forms[source], "linear")
        forms.append(_fold(node, forms))
    emit(forms[-1], "linear")
    return Network(graph.inputs, tuple(layers), precision, np.concatenate(neighbourhoods(positions[0], 12)))
