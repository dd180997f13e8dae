"""A model as the verifier holds it: its graph, the shapes around the graph, and a way to run the original."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from keras_mnbab.graph.nodes import Graph


class Port(NamedTuple):
    """One input or output. `shape` has no batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Layout:
    """How a model's inputs, or its outputs, map to one flat vector: row-major, end to end."""

    ports: tuple[Port, ...]
    structure: Literal["array", "list", "dict"]

    @property
    def size(self) -> int:
        return sum(port.size for port in self.ports)

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        """One array for each port, from `[..., size]`."""
        pieces = np.split(flat, np.cumsum([port.size for port in self.ports])[:-1], axis=-1)
        return [piece.reshape(flat.shape[:-1] + port.shape) for piece, port in zip(pieces, self.ports, strict=True)]

    def pack(self, arrays: Sequence[Any]) -> Any:
        """One value for each port, in the model's own structure."""
        if self.structure == "dict":
            return {port.name: array for port, array in zip(self.ports, arrays, strict=True)}
        return list(arrays) if self.structure == "list" else arrays[0]

    def unpack(self, value: Any) -> list[Any]:
        """One value for each port, from a dict by name, a list in order or, for a single port, the value itself."""
        return by_port([port.name for port in self.ports], value)


def by_port(names: Sequence[str], value: Any) -> list[Any]:
    """`Layout.unpack`, given only the ports' names."""
    if isinstance(value, Mapping):
        if set(value) != set(names):
            raise ValueError(f"Expected an array for each of {list(names)}. Received: {list(value)}.")
        return [value[name] for name in names]
    if len(names) == 1:
        return [value]
    if not isinstance(value, list | tuple) or len(value) != len(names):
        raise ValueError(f"Expected a list or dict with an array for each of {list(names)}.")
    return list(value)


@dataclass(frozen=True, eq=False)
class Model:
    """`graph` is the model in exact arithmetic; `run` is the model itself.

    `run` maps flat inputs `[batch, inputs.size]` to flat outputs `[batch, outputs.size]`, both held in float64.
    It casts to each port's dtype and runs the source in inference mode, in its own runtime and precision.
    `precision` is the machine epsilon of the coarsest dtype in which the source computes.
    """

    graph: Graph
    inputs: Layout
    outputs: Layout
    run: Callable[[np.ndarray], np.ndarray]
    precision: float


class Source(Protocol):
    """An opened model or file."""

    @property
    def input_shapes(self) -> dict[str, tuple[int | None, ...]]:
        """Each input's shape, in order, without the batch axis. `None` is a size that the model leaves open."""

    def read(self, shapes: Sequence[tuple[int, ...]]) -> Model:
        """The model with its present weights, for inputs of these shapes."""

    def version(self) -> object:
        """A value that compares unequal to an earlier one whenever the weights have changed since."""
