"""The steps of a proof, in the order that the search took them. docs/certificates.md says what each must show.

No step states a bound. Each only says where to look, and with which duals, so a wrong step cannot prove anything.
Subproblems and boxes are numbered from 0 for the whole; each split gives its upper halves the next numbers, and then
its lower halves.
"""

from typing import Any, NamedTuple

import numpy as np

from keras_mnbab.bounds.backsubstitution import Duals


class Sweep(NamedTuple):
    """DeepPoly on the whole box."""

    substitute: Any


class Refinement(NamedTuple):
    """Bounds on some sides of one layer's unstable neurons, for the next `Condensing`."""

    layer: Any
    local: Any
    sides: np.ndarray
    evidence: Duals


class Condensing(NamedTuple):
    """A new system, which the steps up to the next one are about."""

    box_cuts: Any


class Rows(NamedTuple):
    """Bounds on some of the property's rows, over the whole box."""

    rows: np.ndarray
    evidence: Duals


class Root(NamedTuple):
    """Opens one case. It is settled once no subproblem is left open."""

    case: Any


class Tightening(NamedTuple):
    """Both bounds on each neuron in its subproblem; if `assumed`, only where the case is met."""

    assumed: Any
    subproblems: np.ndarray
    neurons: np.ndarray
    evidence: Duals


class Octahedra(NamedTuple):
    """More groups of three ReLUs, and the faces around each."""

    groups: np.ndarray
    evidence: Duals


class Constraining(NamedTuple):
    """The multi-neuron constraints from here on: each one's group, and its left side."""

    groups: np.ndarray
    rows: np.ndarray


class Splitting(NamedTuple):
    subproblems: np.ndarray
    neurons: np.ndarray
    at: np.ndarray


class Closing(NamedTuple):
    subproblems: np.ndarray
    evidence: Duals


class Narrowing(NamedTuple):
    """DeepPoly on some boxes, each of which then shrinks or closes."""

    boxes: np.ndarray


class Halving(NamedTuple):
    boxes: np.ndarray
    axes: np.ndarray


class Handover(NamedTuple):
    """The next so many steps are a proof for one box."""

    box: Any
    length: Any


TreeStep = Tightening | Octahedra | Constraining | Splitting | Closing
BoxStep = Narrowing | Halving | Handover
Step = Sweep | Refinement | Condensing | Rows | Root | TreeStep | BoxStep
