"""A query about a model's real outputs, as a query about the network that is cheapest to bound."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp

from keras_mnbab.bounds.network import Network, lower
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.bounds.rounding import NOISE_FACTOR, number_range
from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.heads import NO_HEAD, SIGMOID, find_heads, without_softmax
from keras_mnbab.graph.model import Model
from keras_mnbab.graph.nodes import Affine, Graph
from keras_mnbab.graph.signs import never_negative
from keras_mnbab.query import Case, Query

BYTES_PER_CONNECTION = 80


class Row(NamedTuple):
    """A row over the logits with the same sign as one over the real outputs."""

    row: np.ndarray
    offset: float
    noise: float  # what the head's own rounding adds, in logits
    real: Callable[[float, Interval], float]  # from its lower bound, and bounds on the logits, to the real row's


class Translation(NamedTuple):
    network: Network
    cases: list[Case]
    rows: list[Row]  # of all cases, in order


class Networks:
    """A model with and without its heads."""

    def __init__(self, model: Model, memory: int):
        self.model, self._memory = model, memory
        logits, self.kinds, self._whole = find_heads(model.graph)
        self.logits = self._lowered(logits)

    @cached_property
    def real(self) -> Network:
        return self.logits if (self.kinds == NO_HEAD).all() else self._lowered(self.model.graph)

    def _lowered(self, graph: Graph) -> Network:
        connections = sum(matrix.nnz for node in graph.nodes if isinstance(node, Affine) for _, matrix in node.terms)
        if (needed := BYTES_PER_CONNECTION * connections) > max(self._memory, 2**28):
            raise UnsupportedModelError(
                f"The model's {connections:,} connections need about {needed / 2**30:.1f} GiB, and the memory limit is "
                f"{self._memory / 2**30:.1f} GiB. Raise `memory_limit`, or use a smaller model or input."
            )
        return lower(without_softmax(graph), [port.shape for port in self.model.inputs.ports], self.model.precision)

    def translate(self, query: Query) -> Translation:
        pairs = [pair for case in query.cases for pair in zip(case.rows, case.offsets, strict=True)]
        rows = [self._as_is(*pair) if query.logits else self._on_logits(*pair) for pair in pairs]
        found = [row for row in rows if row]
        if len(found) < len(rows):
            return Translation(self.real, list(query.cases), [Row(*pair, 0.0, _same) for pair in pairs])
        ends = np.cumsum([len(case.offsets) for case in query.cases])
        cases = [
            Case(np.array([r.row for r in own]), np.array([r.offset for r in own]), case.strict)
            for case, end in zip(query.cases, ends, strict=True)
            for own in [found[end - len(case.offsets) : end]]
        ]
        guards = [] if query.logits else self._underflows(query)
        cases += [Case(guard.row[None], np.array([guard.offset]), np.zeros(1, bool)) for guard in guards]
        return Translation(self.logits, cases, found + guards)

    def _underflows(self, query: Query) -> list[Row]:
        """More ways to fail: a probability that must beat another may round to 0, and so tie with it.

        That takes a logit far below some rival's, which cannot be where the query already has it beat that rival.
        """
        winners, beaten = set(), set()
        for case in query.cases:
            for row in case.rows[~case.strict]:
                if self.kinds[row.argmax()] >= 0 and row.max() > 0:
                    winners.add(row.argmax())
                    beaten |= {(row.argmax(), row.argmin())} if len(case.rows) == 1 else set()
        guards, (smallest, _) = [], number_range(self.model.precision)
        for winner in sorted(winners):
            group = np.flatnonzero(self.kinds == self.kinds[winner])
            room = max(np.log(self.model.precision) - np.log(smallest * len(group)), 0)
            for rival in group:
                if rival != winner and (winner, rival) not in beaten:
                    row = np.zeros(len(self.kinds))
                    row[[winner, rival]] = 1, -1
                    guards.append(Row(row, room, 0.0, lambda *_: np.inf))
        return guards

    def floors(self, query: Query) -> np.ndarray:
        """A lower bound on each case's margin from signs alone, where that rules the case out; else minus infinity.

        Such a margin is often exactly 0, as in `relu(x) >= 0` or `p <= 1`, which no rounded bound could prove.
        """
        found, low = np.full(len(query.cases), -np.inf), None
        for i, case in enumerate(query.cases if not query.logits else ()):
            for row, offset in zip(case.rows[case.strict], case.offsets[case.strict], strict=True):
                least = math.fsum([offset, *row[row < 0]]) if (self.kinds[row < 0] != NO_HEAD).all() else -np.inf
                if least >= 0:
                    low = never_negative(self.model.graph, query.lower) if low is None else low
                    found[i] = max(found[i], least if low[row > 0].all() else -np.inf)
        return found

    def _as_is(self, row: np.ndarray, offset: float) -> Row:
        return Row(row, offset, self._head_noise * np.abs(row[self.kinds != NO_HEAD]).sum(), _same)

    @property
    def _head_noise(self) -> float:
        return NOISE_FACTOR * self.model.precision

    def _on_logits(self, row: np.ndarray, offset: float) -> Row | None:
        used = np.flatnonzero(row)
        kinds, size = set(self.kinds[used].tolist()), np.abs(row).max()
        if kinds <= {NO_HEAD}:
            return Row(row, offset, 0.0, _same)
        if len(used) == 2 and len(kinds) == 1 and min(kinds) >= 0 and self._whole and offset == 0 and row.sum() == 0:
            group = self.kinds == self.kinds[used[0]]

            def difference(bound: float, logits: Interval) -> float:
                if bound < 0:
                    return size * np.tanh(bound / 2)
                return size * -np.expm1(-bound) * np.exp(logits[0][row.argmax(), 0] - logsumexp(logits[1][group]))

            return Row(row / size, 0.0, 2 * self._head_noise, difference)
        if len(used) == 1 and kinds == {SIGMOID} and 0 < (level := -offset / row.sum()) < 1:
            sign = np.sign(row.sum())

            def excess(bound: float, _: Interval) -> float:
                return row.sum() * expit(logit(level) + sign * bound) + offset

            return Row(
                row / size, -sign * logit(level), self._head_noise * (1 / (1 - level) + abs(logit(level))), excess
            )
        return None


def _same(bound: float, _: Interval) -> float:
    return bound
