"""The costly rungs, on the condensed system of one box: optimised bounds, tightening, constraints and branching."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from keras_mnbab.backend import Clock
from keras_mnbab.bounds.condense import Condensed, condense
from keras_mnbab.bounds.hulls import HULLS
from keras_mnbab.bounds.network import Layer
from keras_mnbab.bounds.refine import ranges
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.bounds.rounding import model_noise, share
from keras_mnbab.bounds.solver import Solver, goals_of
from keras_mnbab.bounds.system import Forms, System
from keras_mnbab.search import strengthen
from keras_mnbab.search.branching import RULES
from keras_mnbab.search.inquiry import Inquiry
from keras_mnbab.search.options import Options
from keras_mnbab.search.subproblems import Prover, take
from keras_mnbab.search.tree import Tree

LADDER = (None, 3)
PLAN = [("t", 16), ("c", 12, 1)]


def log(*a):
    if os.environ.get("V"):
        print("   ", *a, flush=True)


class NeuronSearch:
    def __init__(self, inquiry: Inquiry, options: Options, clock: Clock):
        self.inquiry, self.options, self.clock = inquiry, options, clock

    def bound(self, steps: int | None) -> None:
        """Condense, with so many steps for each unstable neuron's bounds, and bound every row of the open cases."""
        inquiry, cuts = self.inquiry, self.options.box_cuts

        def refine(system: System, forms: Forms, bounds: Interval, layer: Layer, index: np.ndarray) -> Interval:
            lo, hi = ranges(system, forms, layer.positions[index], steps, cuts, self.clock)
            return np.fmax(lo, bounds[0]), np.fmin(hi, bounds[1])

        self.condensed = condense(inquiry.network, inquiry.box, self.clock, None if steps is None else refine, inquiry.layers)
        inquiry.layers = self.condensed.layers
        log("condensed", f"{self.clock.spent:.2f}", [s.stop - s.start for s in self.condensed.system.spans])
        self.solver = solver = Solver(self.condensed.system, cuts, self.clock)
        noise = model_noise(inquiry.network, inquiry.box, inquiry.layers)
        self._rows = rows = np.unique(inquiry.members[inquiry.open])
        goals, radii = goals_of(self.condensed.outputs, inquiry.rows[rows], solver.width)
        answer = solver.solve(solver.ask(goals), solver.first_duals(len(rows)), 10, 0.3)
        bounds, self._duals = np.full(len(inquiry.rows), -np.inf), answer.duals
        bounds[rows] = answer.bound * radii - share(0) * np.abs(answer.bound * radii) + inquiry.offsets[rows, 0]
        inquiry.bound_rows(bounds, noise)
        log("roots", f"{self.clock.spent:.2f}", np.round(np.sort(bounds[rows]), 3))
        self._bounds = bounds
        self.suspects = self.condensed.inputs_at(answer.xi[:, np.argsort(bounds[rows])[:16]])
        inquiry.offer(self.suspects)

    def prove(self, case: int) -> None:
        inquiry, options = self.inquiry, self.options
        prover = Prover(inquiry, case, self.condensed, self.solver, options.tighten)
        best = inquiry.members[case, self._bounds[inquiry.members[case]].argmax()]
        root = prover.bounded(prover.root(take(self._duals, np.searchsorted(self._rows, [best]))), 30, 0.2)
        inquiry.subproblems += 1
        for kind, *sizes in PLAN:
            log(case, kind, sizes, f"{self.clock.spent:.2f} {root.bound[0] * prover._radii[0]:.3f}", len(root.duals.gamma))
            if root.bound[0] > prover.enough:
                break
            inquiry.bound_case(case, prover.margin(root.bound[0]), False)
            if kind == "t" and options.tighten:
                root = strengthen.tightened(prover, root, *sizes)
            if kind == "c" and options.multi_neuron:
                root = strengthen.constrained(prover, root, *sizes, HULLS[options.hulls])
        log(case, "tree", f"{self.clock.spent:.2f} {root.bound[0] * prover._radii[0]:.3f}", len(root.duals.gamma))
        rule = RULES[options.branching] if isinstance(options.branching, str) else options.branching
        Tree(prover, rule, options.cost_adjusted).search(root)
