"""The costly rungs, on the condensed system of one box: optimised bounds, tightening, constraints and branching."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_mnbab.backend import Budget, take
from keras_mnbab.bounds.backsubstitution import Duals
from keras_mnbab.bounds.condense import Condensed
from keras_mnbab.bounds.hulls import HULLS
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.statement import Goals
from keras_mnbab.search.device_tree import DeviceTree, suits_device
from keras_mnbab.search.goals import RowGoals, condense_for
from keras_mnbab.search.inquiry import Inquiry
from keras_mnbab.search.options import Options
from keras_mnbab.search.refinement import Refiner, influence
from keras_mnbab.search.root import constrain, tighten
from keras_mnbab.search.separation import Separator
from keras_mnbab.search.steps import Condensing, Rows
from keras_mnbab.search.subproblems import Prover, Subproblems
from keras_mnbab.search.tree import Tree

REFINING_STEPS = 2
COVER, DEEP_COVER = 0.88, 0.995
"""The share of what refining could gain that its first pass goes for, and its second."""
REFINING_WORK = 2**33
"""A problem that looks hard gets its neurons bounded again, with as many steps as this many multiply-adds buy."""


class Roots(NamedTuple):
    """The latest condensed system, and what was found for the inquiry's rows on it."""

    condensed: Condensed
    solver: Solver
    rows: np.ndarray  # those that were bounded
    bounds: np.ndarray  # for every row
    goals: Goals  # a column for each of `rows`, as is the next
    duals: Duals


class NeuronSearch:
    """`attack` is called once, when bounds alone turn out not to be enough."""

    def __init__(self, inquiry: Inquiry, options: Options, budget: Budget, attack: Callable[[], None]):
        self.inquiry, self.options, self.budget, self._attacks = inquiry, options, budget, [attack]

    def search(self) -> None:
        inquiry = self.inquiry
        self.bound(None)
        if (3 * inquiry.lower + inquiry.upper > 0)[inquiry.open].all():  # so near that a little more may do
            for case in inquiry.open:
                self._root(case, steps=4)
                if not inquiry.settled[case]:
                    break
        self.bound(REFINING_STEPS, COVER)
        if (inquiry.lower + inquiry.upper < 0)[inquiry.open].any():  # farther from a proof than from failing
            self._attack()
            work = self.roots.solver.work * self.roots.solver.system.size
            self.bound(int(np.clip(REFINING_WORK // (work + 1), 6, 40)), DEEP_COVER)
        for case in inquiry.open:
            if not inquiry.settled[case]:
                self.prove(case)

    def bound(self, steps: int | None, cover: float = 1) -> None:
        """Condense, with so many steps on the neurons' bounds that `cover` takes in, and bound the open rows."""
        inquiry, cuts = self.inquiry, self.options.box_cuts
        if not len(inquiry.open):
            return
        refiner = None if steps is None else self._refiner(steps, cover)
        condensed = condense_for(inquiry, refiner, self.budget)
        inquiry.record(*((refiner and refiner.proof) or ()), Condensing(cuts))
        if not len(rows := inquiry.open_rows):
            return
        solver, own = Solver(condensed.system, cuts, self.budget), RowGoals(inquiry, condensed, rows, self.budget)
        answer = solver.solve(solver.ask(own.goals), solver.first_duals(len(rows)), steps=6, rate=0.3)
        inquiry.record(Rows(rows, answer.evidence))
        bounds = own.report(answer.bound)
        self.roots = Roots(condensed, solver, rows, bounds, own.goals, answer.duals)
        if len(inquiry.open):
            inquiry.offer(condensed.inputs_at(answer.xi[:, np.argsort(bounds[rows])[:16]]))

    def prove(self, case: int) -> None:
        """Search one case on the latest system."""
        inquiry, options = self.inquiry, self.options
        inquiry.subproblems += 1
        prover, root = self._root(case, steps=25)
        separator = Separator(prover, root, HULLS[options.hulls]) if options.multi_neuron else None
        if separator:
            root = constrain(separator, root)
        if not inquiry.settled[case]:
            self._attack()
        if not inquiry.settled[case]:
            (DeviceTree if suits_device(prover.solver, options) else Tree)(prover, options, separator).search(root)

    def _refiner(self, steps: int, cover: float) -> Refiner:
        inquiry = self.inquiry
        refiner = Refiner(inquiry.network, steps, self.options.box_cuts, self.budget)
        refiner.proof = None if inquiry.proof is None else []
        if cover < 1:
            condensed, _, rows, bounds, goals, _ = self.roots
            shortfall = np.clip(inquiry.levels()[rows, 0] - bounds[rows], 0, 1e30) * np.isin(rows, inquiry.open_rows)
            refiner.influence, refiner.cover = influence(inquiry.network, condensed.system, goals, shortfall), cover
        return refiner

    def _root(self, case: int, steps: int) -> tuple[Prover, Subproblems]:
        """One case, bounded further from the duals of its best row, and tightened."""
        inquiry, options = self.inquiry, self.options
        condensed, solver, rows, bounds, _, duals = self.roots
        prover, own = Prover(inquiry, case, condensed, solver, options.tighten), inquiry.members[case]
        duals = take(duals, np.searchsorted(rows, [own[bounds[own].argmax()]]))
        root = prover.bounded(prover.root(duals), steps, rate=min(0.2, 0.02 * steps))
        prover.report(root.bound[0], whole_box=True)
        return prover, tighten(prover, root) if options.tighten else root

    def _attack(self) -> None:
        if self._attacks:
            self._attacks.pop()()
