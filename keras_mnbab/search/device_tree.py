"""Branch and bound whose pool stays on a GPU. One wave runs there while the host reads the summary of the last."""

from collections import deque
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from keras_mnbab.backend import map_arrays, take
from keras_mnbab.bounds.ascent import Effort
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.statement import Scales
from keras_mnbab.search.branching import constraint_sizes
from keras_mnbab.search.device_wave import Outcome, Setting, Stored, Summary, advance, remapped
from keras_mnbab.search.options import Options
from keras_mnbab.search.shelf import LABEL, Shelf
from keras_mnbab.search.subproblems import Subproblems
from keras_mnbab.search.tree import RATE, STEPS, Tree


def suits_device(solver: Solver, options: Options) -> bool:
    """Smooth relaxations, other branching rules and bounding again all need the host for every subproblem."""
    is_default = options.branching == "acs" and not (options.rebound or options.cost_adjusted)
    return not solver.device.is_cpu and is_default and bool(solver.system.is_relu.all())


class _Flight(NamedTuple):
    slots: np.ndarray  # the parents'
    outcome: Outcome


class DeviceTree(Tree):
    """A subproblem with no neuron worth splitting goes to the host, which files it and sends back what is left."""

    def search(self, root: Subproblems) -> None:
        solver = self.prover.solver
        self._root, self._flights = root, deque[_Flight]()
        self._shelf = Shelf(solver.device, solver.budget, self._stored(root))
        self._setting = self._new_setting()
        super().search(root)

    @property
    def _waiting(self) -> int:
        return super()._waiting + len(self._shelf)

    @property
    def _least(self) -> float:
        return min(super()._least, self._shelf.least)

    def _advance(self) -> Callable[[], Subproblems]:
        solver, shelf, flights = self.prover.solver, self._shelf, self._flights
        while len(self._pool):
            waiting, neurons, _ = self._pool.pop(1)
            labels = _labels(waiting.bound, waiting.number, neurons)
            shelf.store(solver.device.put(self._stored(waiting)), np.array([0]), labels)
        while True:
            solver.budget.check()
            width = 1 << solver.chunk.bit_length() - 1
            try:
                while not flights or (len(flights) < 2 and 2 * shelf.waiting >= width):
                    flights.append(self._launch(width))
                summary = solver.device.get(flights[0].outcome.summary)
            except MemoryError:
                if solver.chunk <= 2:
                    raise
                solver.chunk //= 2
                self._call_back()
            else:
                return self._land(*flights.popleft(), summary)

    def _launch(self, most: int) -> _Flight:
        """Waves come in few widths, since a device may compile for each."""
        solver, slots = self.prover.solver, self._shelf.take_out(most // 2)
        width = next(width for width in (most // 64, most // 8, most) if width >= 2 * len(slots))
        neurons, none = solver.placement.places[self._shelf.labels["neuron"][slots]], np.full(len(slots), -1)
        turns = (np.resize(np.r_[pair], (1, width)).astype(np.int32) for pair in ((neurons, none), (none, neurons)))
        return _Flight(
            slots, solver.device.run(advance, self._setting, self._shelf.read(np.resize(slots, width)), *turns)
        )

    def _land(self, slots: np.ndarray, outcome: Outcome, summary: Summary) -> Callable[[], Subproblems]:
        prover, solver, parents, count = self.prover, self.prover.solver, self._shelf.labels[slots], 2 * len(slots)
        device, placement, sizes = solver.device, solver.placement, (len(solver.constraints.limits), count)
        found, weights, neurons, scored = take(summary[:4], slice(count))
        bound = prover.improved(
            np.tile(parents["bound"], 2), np.where(np.isfinite(found[0]), found[0], -np.inf), weights
        )
        is_open = bound <= prover.enough
        evidence = None if prover.inquiry.proof is None else placement.unpad(device.get(outcome.evidence), *sizes)

        @cache
        def fetched() -> Subproblems:
            lo, hi, duals = map_arrays(np.transpose, device.get(outcome.children))
            point = placement.unpad(device.get(outcome.point), *sizes)
            lo, hi = lo[placement.places, :count], hi[placement.places, :count]
            return Subproblems(lo, hi, placement.unpad(duals, *sizes), bound, numbers, point)

        stays = is_open & (scored[0] > 0)
        numbers = prover.next_numbers(count)
        labels = _labels(bound, numbers, placement.places.searchsorted(np.asarray(neurons)))
        self._shelf.store(outcome.children, np.flatnonzero(stays), labels[stays])
        self._shelf.release(slots)
        prover.record_splits(parents["number"], parents["neuron"], np.zeros(len(slots)))
        prover.record_closed(numbers, bound, evidence)
        prover.inquiry.subproblems += count
        if is_open.any():
            prover.offer(-summary.w.T[: solver.system.inputs])
        if (is_open & ~stays).any():
            self._file(take(fetched(), is_open & ~stays))
        prover.report(self._least)
        return fetched

    def _remap(self, gamma: csr_array) -> None:
        super()._remap(gamma)
        self._call_back()
        placement = self.prover.solver.placement
        self._shelf.change(remapped, placement.padded(placement.padded(gamma.toarray(), "K").T, "K"))
        self._setting = self._new_setting()

    def _call_back(self) -> None:
        """A wave that has not landed has changed nothing."""
        self._flights.clear()
        self._shelf.put_back()

    def _stored(self, one: Subproblems) -> Stored:
        placement = self.prover.solver.placement
        padded = Stored(placement.padded(one.lo, "U"), placement.padded(one.hi, "U"), placement.pad(one.duals))
        return map_arrays(np.transpose, padded)

    def _new_setting(self) -> Setting:
        prover, solver, placement = self.prover, self.prover.solver, self.prover.solver.placement
        duals = solver.widened(self._root.duals)._replace(weights=self._root.duals.weights)
        root = solver.padded(prover.question(self._root), duals)[0]
        fields = zip(
            Scales.of(solver.system.neurons), Scales(center=0, radius=1, slope=0, middle=0, half=1), strict=True
        )
        neurons = Scales._make(placement.padded(field, "U", fill=fill) for field, fill in fields)
        sizes = placement.padded(constraint_sizes(solver.system, solver.constraints).toarray(), "U")
        matters, sizes = placement.padded(self._matters, "U"), placement.padded(sizes.T, "K").T
        places = np.arange(len(matters), dtype=np.int32)[:, None]
        effort = Effort(*map(np.float32, (STEPS, RATE, 1)))
        assert solver.rough
        own = root, neurons, places, matters.astype(np.float32), sizes.astype(np.float32), effort
        return solver.device.put(Setting(solver.rough, solver.exact, solver.margins, *own))


def _labels(bound: np.ndarray, numbers: np.ndarray, neurons: np.ndarray) -> np.ndarray:
    return np.rec.fromarrays([bound, numbers, neurons], dtype=LABEL)
