"""Lays a system out as matrices for a device, padded with zeros to the sizes that the device asks for."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import HOST, Budget, Device, map_arrays
from keras_mnbab.backend.records import T
from keras_mnbab.bounds.backsubstitution import Duals, Generators, Lines, Matrices, Point, Problem
from keras_mnbab.bounds.evidence import Margins
from keras_mnbab.bounds.matrices import Dense, Matrix, Tiles, absolute, neighbourhoods, strips_of, tiled
from keras_mnbab.bounds.system import Constraints, System

BYTES_PER_ENTRY = 32
"""Signed and unsigned, in both precisions, with the copies on their way to the device."""

_LINES = Lines(*"UUUU")
_AXES: dict[type, Any] = {
    Problem: Problem._make([*"-NU", _LINES, _LINES, *"UUUUUK"]),
    Duals: Duals(*"UUUUUK--"),
    Point: Point(*"UUU"),
    Margins: Margins(*"--UUK"),
}
"""What the first axis of each field counts: inputs, neurons or constraints."""


class Placement:
    """A neuron, an input or a constraint that is all zeros adds nothing to a bound."""

    def __init__(self, system: System, device: Device, in_strips: bool):
        self.system, self._device, self._in_strips = system, device, in_strips
        sizes = [span.stop - span.start for span in system.spans]
        empty = max(1 if device is HOST else system.depth, len(sizes)) - len(sizes)
        inputs, *self.sizes = device.padded([system.inputs, *sizes, *[0] * empty])
        self._starts = np.cumsum([0, *self.sizes]).tolist()
        places = [np.arange(start, start + size) for start, size in zip(self._starts, sizes, strict=False)]
        self.places = np.concatenate([np.arange(0), *places])  # of the neurons, among the padding
        self._strip = _strip_width(system, inputs, device) if in_strips else max(inputs, 1)
        self.inputs = -(-inputs // self._strip) * self._strip

    def padded(self, x: np.ndarray, axis: str, columns: int = 1, fill: float = 0) -> np.ndarray:
        """`axis` is what its rows count. If it has several columns, it gets at least `columns` of them."""
        if not x.ndim:
            return x
        height = {"N": self.inputs, "U": self._starts[-1], "K": self._device.rounded(len(x))}.get(axis, len(x))
        shape = height, max(columns, x.shape[1]) if x.shape[1] > 1 else x.shape[1]
        if shape == x.shape:
            return x
        wide = np.full(shape, fill, x.dtype)
        wide[self.places if axis == "U" else slice(len(x)), : x.shape[1]] = x
        return wide

    def pad(self, record: T, columns: int = 1) -> T:
        return map_arrays(lambda x, axis: self.padded(x, axis, columns), record, _AXES[type(record)])

    def unpad(self, record: T, constraints: int, columns: int) -> T:
        neurons = self.places if len(self.places) < self._starts[-1] else slice(None)
        rows = {"U": neurons, "K": slice(constraints), "-": slice(None)}
        return map_arrays(lambda x, axis: x[rows[axis], :columns], record, _AXES[type(record)])

    def matrices(self, box_cuts: bool, budget: Budget) -> Matrices:
        """In float64, and still without constraints."""
        system = self.system
        budget.need(BYTES_PER_ENTRY * sum(block.rows.nnz for block in system.blocks))
        a, m = self._on_inputs(budget), self._on_neurons(budget)
        budget.need(BYTES_PER_ENTRY * sum(matrix.values.size for matrix in (a, *m)))
        unsigned = Generators(absolute(a), tuple(map(absolute, m))) if box_cuts else None
        center = np.zeros((self._starts[-1], 1))
        center[self.places] = np.where(system.is_relu, system.neurons.center / system.neurons.radius, 0)
        sizes = tuple(map(np.int32, self.sizes))
        return Matrices(Generators(a, m), unsigned, sizes, center, 1 / (1 + center), 1 / (1 - center))

    def constraints(self, constraints: Constraints) -> tuple[Tiles, np.ndarray]:
        """`Matrices.rows` and `Matrices.limits`."""
        (members, on_z, on_eta, limits), size = constraints, self._starts[-1]
        count, places = self._device.rounded(len(limits)), self.places[members]
        entries = np.c_[on_z, on_eta].ravel(), np.c_[places, places + size].ravel()
        rows = csr_array((*entries, np.minimum(np.arange(count + 1), len(limits)) * 6), (count, 2 * size))
        groups = neighbourhoods(np.resize(members, (count, 3)), 32)
        return tiled(rows, groups, self._device.rounded), np.r_[limits, np.zeros(count - len(limits))][:, None]

    def _on_inputs(self, budget: Budget) -> Matrix:
        rows = self.system.rows[:, : self.system.inputs]
        lengths = np.zeros(self._starts[-1] + 1, rows.indptr.dtype)
        lengths[self.places + 1] = np.diff(rows.indptr)
        rows = csr_array(
            (rows.data, rows.indices, lengths.cumsum(dtype=lengths.dtype)), (len(lengths) - 1, self.inputs)
        )
        budget.check()
        if BYTES_PER_ENTRY * rows.shape[0] * self.inputs > budget.part:  # a scattered row fills many strips
            budget.need(BYTES_PER_ENTRY * self._strip * int(np.count_nonzero(np.diff(rows.indices // self._strip))))
        return strips_of(rows, self._strip, self._device.rounded) if self._in_strips else Dense(rows.toarray())

    def _on_neurons(self, budget: Budget) -> tuple[Dense | Tiles, ...]:
        """Dense matrices, unless they would be large and mostly zero."""
        system, parts = self.system, []
        for k, shape in enumerate(zip(self.sizes, self._starts, strict=False)):
            budget.check()
            rows = csr_array((0, 0))
            if k < len(system.blocks):
                rows = system.blocks[k].rows[:, system.inputs : system.inputs + system.spans[k].start]
            starts = np.pad(rows.indptr, (0, shape[0] - rows.shape[0]), "edge")
            parts.append(csr_array((rows.data, self.places.astype(starts.dtype)[rows.indices], starts), shape))
        dense = sum(part.shape[0] * part.shape[1] for part in parts)
        if dense <= max(2**21, 8 * sum(part.nnz for part in parts)):
            budget.need(BYTES_PER_ENTRY * dense)
            return tuple(Dense(part.toarray()) for part in parts)
        positions = [block.neurons.positions for block in system.blocks] + [np.zeros((0, 1))] * len(parts)
        groups = (
            neighbourhoods(np.resize(own, (size, own.shape[1])), 48)
            for own, size in zip(positions, self.sizes, strict=False)
        )
        return tuple(tiled(part, own, self._device.rounded) for part, own in zip(parts, groups, strict=True))


def _strip_width(system: System, inputs: int, device: Device) -> int:
    """About twice a typical row's reach. Rows that reach most inputs have one strip."""
    lengths = np.minimum(np.diff(system.rows.indptr), system.inputs)
    if not inputs or lengths.mean() > 0.6 * system.inputs:
        return max(inputs, 1)
    wanted = device.rounded(int(np.clip(2 * np.median(lengths), 32, 256)))
    return -(-inputs // -(-inputs // wanted))
