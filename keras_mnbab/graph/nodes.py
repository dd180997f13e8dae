"""The operator set. Every value is a flat vector; value 0 is the input, and node i computes value i + 1."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from keras_mnbab.graph.smooth import SMOOTH


@dataclass(frozen=True, eq=False)
class Affine:
    """`bias + sum(matrix @ values[source] for source, matrix in terms)`, in float64."""

    terms: tuple[tuple[int, csr_array], ...]
    bias: np.ndarray

    @property
    def sources(self) -> tuple[int, ...]:
        return tuple(source for source, _ in self.terms)


@dataclass(frozen=True, eq=False)
class Activation:
    """`function` of each entry of a value: "relu", or a key of `SMOOTH`."""

    source: int
    function: str

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source,)


@dataclass(frozen=True, eq=False)
class Softmax:
    """The softmax of each run of `width` consecutive entries of a value."""

    source: int
    width: int

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source,)


Node = Affine | Activation | Softmax


def with_data(matrix: csr_array, data: np.ndarray) -> csr_array:
    """The same stored entries with other values. Unlike `abs(matrix)`, it does not first sum repeated entries."""
    return csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def activate(function: str, z: np.ndarray) -> np.ndarray:
    return np.maximum(z, 0) if function == "relu" else SMOOTH[function].value(z)


@dataclass(frozen=True, eq=False)
class Graph:
    """A network on `inputs` numbers. Its last node is an `Affine` that collects the outputs."""

    inputs: int
    nodes: tuple[Node, ...]

    def values(self, x: np.ndarray) -> list[np.ndarray]:
        """Every value, each `[size, batch]`, for inputs `[batch, inputs]`."""
        values = [np.asarray(x, np.float64).T]
        for node in self.nodes:
            if isinstance(node, Affine):
                start = np.repeat(node.bias[:, None], len(x), axis=1)
                values.append(sum((matrix @ values[source] for source, matrix in node.terms), start))
            elif isinstance(node, Activation):
                values.append(activate(node.function, values[node.source]))
            else:
                logits = values[node.source]
                values.append(softmax(logits.reshape(-1, node.width, len(x)), axis=1).reshape(logits.shape))
        return values

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The outputs `[batch, outputs]`, in float64."""
        return self.values(x)[-1].T
