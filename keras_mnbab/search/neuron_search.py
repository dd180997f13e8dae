"""The costly rungs, on the condensed system of one box: optimised bounds, tightening, constraints and branching."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from keras_mnbab.backend import Budget, take
from keras_mnbab.bounds.backsubstitution import Duals
from keras_mnbab.bounds.condense import Condensed, condense
from keras_mnbab.bounds.hulls import HULLS
from keras_mnbab.bounds.refine import ranges
from keras_mnbab.bounds.rounding import model_noise, share
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.statement import goals_of
from keras_mnbab.search.inquiry import Inquiry
from keras_mnbab.search.options import Options
from keras_mnbab.search.root import constrain, tighten
from keras_mnbab.search.separation import Separator
from keras_mnbab.search.subproblems import Prover, Subproblems
from keras_mnbab.search.tree import Tree

REFINING_STEPS = 3
REFINING_WORK = 2**35
"""A problem that looks hard gets its neurons bounded again, with as many steps as this many multiply-adds buy."""


class Roots(NamedTuple):
    """The latest condensed system, and what was found for the inquiry's rows on it."""

    condensed: Condensed
    solver: Solver
    rows: np.ndarray  # those that were bounded
    bounds: np.ndarray  # for every row
    duals: Duals  # a column for each of `rows`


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
        self.bound(REFINING_STEPS)
        if (inquiry.lower + inquiry.upper < 0)[inquiry.open].any():  # farther from a proof than from failing
            self._attack()
            work = self.roots.solver.work * self.roots.solver.system.size
            self.bound(int(np.clip(REFINING_WORK // (work + 1), 10, 40)))
        for case in inquiry.open:
            if not inquiry.settled[case]:
                self.prove(case)

    def bound(self, steps: int | None) -> None:
        """Condense, with so many steps on each unstable neuron's bounds, and bound every row of the open cases."""
        inquiry, cuts = self.inquiry, self.options.box_cuts
        if not len(inquiry.open):
            return
        refine = None if steps is None else partial(ranges, steps=steps, box_cuts=cuts, budget=self.budget)
        condensed = condense(inquiry.network, inquiry.box, self.budget, refine, inquiry.layers)
        inquiry.layers, solver = condensed.layers, Solver(condensed.system, cuts, self.budget)
        rows = np.unique(inquiry.members[inquiry.open])
        self.budget.need(32 * max(len(rows), inquiry.rows.shape[1]) * condensed.system.width)
        goals, radii = goals_of(condensed.outputs, inquiry.rows[rows], condensed.system.width)
        answer = solver.solve(solver.ask(goals), solver.first_duals(len(rows)), steps=8, rate=0.3)
        bounds, found = np.full(len(inquiry.rows), -np.inf), answer.bound * radii
        bounds[rows] = found - share(0) * np.abs(found) + inquiry.offsets[rows, 0]
        self.roots = Roots(condensed, solver, rows, bounds, answer.duals)
        inquiry.bound_rows(bounds, model_noise(inquiry.network, inquiry.box, inquiry.layers))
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
            Tree(prover, options, separator).search(root)

    def _root(self, case: int, steps: int) -> tuple[Prover, Subproblems]:
        """One case, bounded further from the duals of its best row, and tightened."""
        inquiry, options = self.inquiry, self.options
        condensed, solver, rows, bounds, duals = self.roots
        prover, own = Prover(inquiry, case, condensed, solver, options.tighten), inquiry.members[case]
        duals = take(duals, np.searchsorted(rows, [own[bounds[own].argmax()]]))
        root = prover.bounded(prover.root(duals), steps, rate=min(0.2, 0.02 * steps))
        prover.report(root.bound[0], whole_box=True)
        return prover, tighten(prover, root) if options.tighten else root

    def _attack(self) -> None:
        if self._attacks:
            self._attacks.pop()()
