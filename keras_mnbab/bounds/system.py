"""The condensed system of one box: its unstable neurons, as linear forms in the generators."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from keras_mnbab.backend import map_arrays
from keras_mnbab.bounds.matrices import narrowed, used_columns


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
    index: np.ndarray  # [n]: its place in its layer
    positions: np.ndarray  # [n, axes]


class Block(NamedTuple):
    """The unstable neurons of one layer."""

    layer: int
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


def joined(records: list) -> tuple:
    return map_arrays(lambda *fields: np.concatenate(fields), *records)


@dataclass(frozen=True, eq=False)
class System:
    """`depth` is the most blocks that the network can give; every system is padded to it, to share one trace."""

    inputs: int
    depth: int
    blocks: tuple[Block, ...] = ()
    constraints: Constraints = Constraints()  # noqa: RUF009 (immutable)

    @cached_property
    def neurons(self) -> Neurons:
        empty = Neurons(*[np.zeros((0, 1))] * 10, np.zeros(0, int), np.zeros((0, 1)))
        return joined([block.neurons for block in self.blocks] or [empty])

    @cached_property
    def spans(self) -> list[slice]:
        """Where each block's neurons are."""
        ends = np.cumsum([0, *(block.rows.shape[0] for block in self.blocks)]).tolist()
        return [slice(start, end) for start, end in zip(ends, ends[1:], strict=False)]

    @cached_property
    def rows(self) -> csr_array:
        return vstack([block.rows for block in self.blocks], format="csr")

    @property
    def size(self) -> int:
        return self.spans[-1].stop if self.blocks else 0

    def each(self, values: list) -> np.ndarray:
        """One value for each neuron, from one for each block."""
        return np.repeat(values, [span.stop - span.start for span in self.spans])

    def around(self, generators: np.ndarray) -> tuple[Self, np.ndarray]:
        """The part of the system on which `generators` depend, and all of its generators."""
        needed = np.zeros(self.inputs + self.size, bool)
        needed[generators] = True
        kept, parts = needed[self.inputs :], []
        for block, span in zip(self.blocks[::-1], self.spans[::-1], strict=True):
            if len(index := np.flatnonzero(kept[span])):
                parts.append((block, index, block.rows[index]))
                needed[used_columns(parts[-1][2])] = True
        columns = np.flatnonzero(needed)
        blocks = tuple(
            block._replace(rows=narrowed(rows, columns), neurons=Neurons(*(field[index] for field in block.neurons)))
            for block, index, rows in parts[::-1]
        )
        constraints = self.constraints.take(kept[self.constraints.members].all(1))
        constraints = constraints._replace(members=(np.cumsum(kept) - 1)[constraints.members])
        inputs = int(needed[: self.inputs].sum())
        return replace(self, inputs=inputs, blocks=blocks, constraints=constraints), columns
