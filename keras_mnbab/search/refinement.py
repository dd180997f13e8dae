"""Which bounds on a layer's neurons are worth optimising while the network is condensed."""

import numpy as np

from keras_mnbab.backend import Budget, in_lanes
from keras_mnbab.bounds.condense import Unstable
from keras_mnbab.bounds.matrices import neighbourhoods, used_columns
from keras_mnbab.bounds.network import Network
from keras_mnbab.bounds.refine import as_interval, least, needed_part, signed_units
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.statement import Goals
from keras_mnbab.bounds.system import System
from keras_mnbab.graph.nodes import with_data
from keras_mnbab.search.steps import Refinement

GROUP = 64
SHRINKAGE = 0.4
"""About the share of its range that optimising takes off one side of a neuron."""


def influence(network: Network, system: System, goals: Goals, weights: np.ndarray) -> np.ndarray:
    """For every neuron of the network, how much a weighted sum of the goals loses to its relaxation.

    It loses directly, and through the wider ranges of the later neurons.
    """
    on_eta = np.abs(goals.coefficients[system.inputs :]) @ weights
    for block, span in zip(system.blocks[::-1], system.spans[::-1], strict=True):
        sizes = with_data(block.rows, np.abs(block.rows.data))
        on_eta += (on_eta[span] @ sizes)[system.inputs : system.width]
    found = np.zeros(sum(network.widths))
    found[system.neurons.places[:, 0].astype(int)] = on_eta
    return found


class Refiner:
    """Optimises, in each layer, the bounds that together promise the share `cover` of what all of them would."""

    def __init__(self, network: Network, steps: int, box_cuts: bool, budget: Budget):
        self._network, self._steps, self._box_cuts, self._budget = network, steps, box_cuts, budget
        self.influence: np.ndarray | None = None
        self.cover = 1.0
        self.proof: list[Refinement] | None = None

    def __call__(self, system: System, unstable: Unstable) -> Interval:
        count, sides = len(unstable.places), self._sides(unstable)
        groups = [sides[group] for group in neighbourhoods(unstable.positions[sides % count], 2 * GROUP)]
        local = len(groups) > 1 and 2 * len(used_columns(unstable.forms.rows[groups[0] % count])) <= system.width

        def bounded(sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            whole = system, unstable.forms, signed_units(sides, count)
            part, forms, weights = needed_part(*whole) if local else whole
            bounds, evidence = least(Solver(part, self._box_cuts, self._budget), forms, weights, self._steps)
            if self.proof is not None:
                self.proof.append(Refinement(unstable.layer, local, sides, evidence))
            return sides, bounds

        return as_interval(count, in_lanes(bounded, groups if local else [sides]))

    def _sides(self, unstable: Unstable) -> np.ndarray:
        """A ReLU's triangle shrinks most from the side that is nearer to its kink."""
        lo, hi = (side[:, 0] for side in unstable.bounds)
        if self.influence is None:
            return np.arange(2 * len(lo))
        is_relu = self._network.layers[unstable.layer].function == "relu"
        shrinks = np.minimum(1, SHRINKAGE * np.r_[hi / -lo, -lo / hi]) if is_relu else 1
        worth = np.nan_to_num(np.tile(self.influence[unstable.places], 2) * shrinks)
        order = np.argsort(-worth, kind="stable")
        total = np.cumsum(worth[order])
        return np.sort(order[: 1 + np.searchsorted(total, self.cover * total[-1])])
