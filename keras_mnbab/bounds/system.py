"""The condensed system of one box: its unstable neurons, as linear forms in the generators."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from keras_mnbab.backend import joined, map_arrays
from keras_mnbab.bounds.matrices import narrowed


class Neurons(NamedTuple):
    """One row for each neuron, and one column unless stated.

    Its input is `center + radius * z`, where `z` is its block's row times the generators, give or take `error`.
    Its output is `slope * input + middle + half * eta`, which defines its own generator `eta`.
    """

    center: np.ndarray
    radius: np.ndarray
    error: np.ndarray
    slope: np.ndarray
    middle: np.ndarray
    half: np.ndarray
    extent: np.ndarray  # the size of the numbers behind its lines
    lo: np.ndarray  # bounds on its input
    hi: np.ndarray
    bias: np.ndarray
    positions: np.ndarray  # [n, axes]
    places: np.ndarray  # among all of the network's neurons


class Block(NamedTuple):
    """The unstable neurons of one layer."""

    function: str
    rows: csr_array  # [n, generators]: inputs first, then neurons in order
    neurons: Neurons


class Constraints(NamedTuple):
    """Row k says `on_z[k] . z[members[k]] + on_eta[k] . eta[members[k]] <= limits[k]`."""

    members: np.ndarray = np.zeros((0, 3), int)
    on_z: np.ndarray = np.zeros((0, 3))
    on_eta: np.ndarray = np.zeros((0, 3))
    limits: np.ndarray = np.zeros(0)

    def take(self, index: np.ndarray) -> Self:
        return map_arrays(lambda field: field[index], self)


class Forms(NamedTuple):
    """Values `center + rows . generators`, give or take `error`."""

    center: np.ndarray  # [n, 1]
    rows: csr_array
    error: np.ndarray  # [n, 1]

    def take(self, index: np.ndarray) -> Self:
        return map_arrays(lambda field: field[index], self)


@dataclass(frozen=True, eq=False)
class System:
    """`depth` is the most blocks that the network can give; a compiling device pads every system to it."""

    inputs: int
    depth: int
    blocks: tuple[Block, ...] = ()

    @cached_property
    def neurons(self) -> Neurons:
        empty = Neurons._make(np.zeros((0, 1)) for _ in Neurons._fields)
        return joined([block.neurons for block in self.blocks] or [empty])

    @cached_property
    def spans(self) -> list[slice]:
        """Where each block's neurons are."""
        ends = np.cumsum([0, *(block.rows.shape[0] for block in self.blocks)]).tolist()
        return [slice(start, end) for start, end in pairwise(ends)]

    @cached_property
    def rows(self) -> csr_array:
        return vstack([block.rows for block in self.blocks] or [csr_array((0, self.inputs))], format="csr")

    @property
    def size(self) -> int:
        return self.spans[-1].stop if self.blocks else 0

    @property
    def width(self) -> int:
        """How many generators there are."""
        return self.inputs + self.size

    @cached_property
    def is_relu(self) -> np.ndarray:
        return self.each(block.function == "relu" for block in self.blocks).astype(bool)[:, None]

    @property
    def forms(self) -> Forms:
        """Each neuron's `z`."""
        return Forms(np.zeros_like(self.neurons.center), self.rows, self.neurons.error)

    def each(self, values: Iterable[Any]) -> np.ndarray:
        """One value for each neuron, from one for each block."""
        return np.repeat(list(values), [span.stop - span.start for span in self.spans])

    def needed(self, generators: np.ndarray) -> np.ndarray:
        """For each generator, whether it is one of `generators` or one of them depends on it."""
        needed = np.zeros(self.width, bool)
        needed[generators] = True
        for block, span in zip(self.blocks[::-1], self.spans[::-1], strict=True):
            needed[block.rows[np.flatnonzero(needed[self.inputs :][span])].indices] = True
        return needed

    def around(self, generators: np.ndarray) -> tuple["System", np.ndarray]:
        """The part of the system on which `generators` depend, and all of its generators."""
        needed, blocks = self.needed(generators), []
        columns = np.flatnonzero(needed)
        for block, span in zip(self.blocks, self.spans, strict=True):
            if len(index := np.flatnonzero(needed[self.inputs :][span])):
                neurons = Neurons._make(field[index] for field in block.neurons)
                blocks.append(Block(block.function, narrowed(block.rows[index], columns), neurons))
        return System(int(needed[: self.inputs].sum()), self.depth, tuple(blocks)), columns
