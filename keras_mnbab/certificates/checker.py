"""Confirms a certificate's verdict. It only evaluates: there is no search, no optimiser and no solver here."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from keras_mnbab.backend import Budget, computing, in_lanes, take
from keras_mnbab.bounds.condense import Condensed, Unstable
from keras_mnbab.bounds.refine import as_interval, least, needed_part, signed_units
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.system import System
from keras_mnbab.certificates.certificate import Certificate
from keras_mnbab.certificates.demands import Open, fitted, indices, require, require_fit
from keras_mnbab.certificates.tree import TreeReplay
from keras_mnbab.query import Query
from keras_mnbab.results import Status
from keras_mnbab.search.boxes import Boxes, narrow
from keras_mnbab.search.cheap_rungs import bound_all
from keras_mnbab.search.claim import Claim
from keras_mnbab.search.goals import CaseGoals, RowGoals, condense_for
from keras_mnbab.search.inquiry import Inquiry
from keras_mnbab.search.steps import (
    BoxStep,
    Condensing,
    Halving,
    Handover,
    Narrowing,
    Refinement,
    Root,
    Rows,
    Step,
    Sweep,
    TreeStep,
)
from keras_mnbab.search.translation import Networks
from keras_mnbab.search.witness import fails, inner_box, nearest


@computing()
def check(networks: Networks, certificate: Certificate, budget: Budget) -> Status:
    """The verdict that the certificate shows for its own queries on these networks, or `CertificateError`."""
    for query in certificate.queries:
        _require_sense(networks, query)
    if (x := certificate.witness) is not None:
        require_fit(x.shape == (networks.model.inputs.size,) and np.isfinite(x))
        require(nearest(networks.model.inputs, x) == x, "its counterexample is not of the model's dtype")
        holders = (query for query in certificate.queries if _holds(networks, query, x))
        require(any(fails(networks, query, x) for query in holders), "its counterexample does not break the property")
        return Status.FALSIFIED
    for query, proof in zip(certificate.queries, certificate.proofs, strict=True):
        _Replay(Claim(networks, query), budget).run(proof)
    return Status.VERIFIED


def _require_sense(networks: Networks, query: Query) -> None:
    inputs, outputs = networks.model.inputs.size, networks.model.outputs.size
    require_fit(query.lower.shape == query.upper.shape == (inputs,))
    require(np.isfinite(query[:2]) & (query.lower <= query.upper), "its property has no finite box")
    for rows, offsets, _ in query.cases:
        require_fit(rows.shape[1] == outputs and np.isfinite(rows).all() and np.isfinite(offsets))


def _holds(networks: Networks, query: Query, x: np.ndarray) -> bool:
    lower, upper = inner_box(networks.model.inputs, query.lower, query.upper)
    return bool(((lower <= x) & (x <= upper)).all())


class _Replay:
    """The proof for one box."""

    def __init__(self, inquiry: Inquiry, budget: Budget):
        self._inquiry, self._budget = inquiry, budget
        self._refinements: list[Refinement] = []
        self._condensed: tuple[Condensed, bool] | None = None
        self._solver: Solver | None = None
        self._boxes: Open[Boxes] | None = None

    def run(self, proof: Sequence[Step]) -> None:
        inquiry, steps = self._inquiry, iter(proof)
        for step in steps:
            require(len(inquiry.open), "it goes on after the proof is complete")
            match step:
                case Sweep(substitute):
                    bound_all([inquiry], bool(substitute), self._budget)
                case Refinement():
                    self._refinements.append(step)
                case Condensing(box_cuts):
                    refine = partial(self._refine, bool(box_cuts)) if self._refinements else None
                    self._condensed = condense_for(inquiry, refine, self._budget), box_cuts
                    self._refinements, self._solver = [], None
                case Rows(rows, evidence):
                    condensed, solver = self._system()
                    own = RowGoals(inquiry, condensed, indices(rows, len(inquiry.rows)), self._budget)
                    evidence = fitted(evidence, len(rows), solver.system.size, solver.box_cuts)
                    own.report(solver.check(solver.ask(own.goals), evidence))
                case Root(case):
                    self._close(int(indices(case, len(inquiry.cases))), steps)
                case _:
                    require_fit(isinstance(step, BoxStep) and len(inquiry.layers))
                    self._on_boxes(step, steps)
        require(inquiry.settled, "its steps leave part of the region open")

    def _refine(self, box_cuts: bool, system: System, unstable: Unstable) -> Interval:
        def bounded(step: Refinement) -> tuple[np.ndarray, np.ndarray]:
            weights = signed_units(indices(step.sides, 2 * len(unstable.places)), len(unstable.places))
            whole = system, unstable.forms, weights
            part, forms, weights = needed_part(*whole) if step.local else whole
            evidence = fitted(step.evidence, len(step.sides), part.size, box_cuts)
            return step.sides, least(Solver(part, box_cuts, self._budget, "checking"), forms, weights, evidence)[0]

        steps = [step for step in self._refinements if step.layer == unstable.layer]
        return as_interval(len(unstable.places), in_lanes(bounded, steps))

    def _system(self) -> tuple[Condensed, Solver]:
        require_fit(self._condensed is not None)
        assert self._condensed
        condensed, box_cuts = self._condensed
        self._solver = self._solver or Solver(condensed.system, bool(box_cuts), self._budget, "checking")
        return condensed, self._solver

    def _close(self, case: int, steps: Iterator[Step]) -> None:
        condensed, solver = self._system()
        tree = TreeReplay(CaseGoals(self._inquiry, case, condensed), solver)
        while len(tree.open):
            require(isinstance(step := next(steps, None), TreeStep), "its leaves do not cover the region")
            assert isinstance(step, TreeStep)
            tree.take(step)
        self._inquiry.settled[case] = True

    def _on_boxes(self, step: Step, steps: Iterator[Step]) -> None:
        inquiry = self._inquiry
        self._boxes = boxes = Open(Boxes.whole(inquiry)) if self._boxes is None else self._boxes
        match step:
            case Narrowing(numbers):
                narrowed = narrow(inquiry, boxes.pop(numbers), self._budget).boxes
                boxes.put_back(numbers[narrowed.is_open], take(narrowed, narrowed.is_open))
            case Halving(numbers, axes):
                boxes.add(boxes.pop(numbers).halved(indices(axes, inquiry.network.inputs, len(numbers))))
            case Handover(number, length):
                proof = list(itertools.islice(steps, indices(length, 2**31)))
                require_fit(not any(isinstance(inner, BoxStep) for inner in proof))
                _Replay(boxes.pop(np.array([number])).part(inquiry, 0), self._budget).run(proof)
        if not len(boxes):
            inquiry.settled[:] = True
