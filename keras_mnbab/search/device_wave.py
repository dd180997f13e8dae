"""One wave of a tree of ReLU splits as a single program: split, bound, and choose the next splits."""

from typing import NamedTuple

from keras_mnbab.backend import Array, Ops, map_arrays
from keras_mnbab.bounds.ascent import Effort, ascend
from keras_mnbab.bounds.backsubstitution import Duals, Matrices, Point, Problem
from keras_mnbab.bounds.evidence import Margins, duals_of, evaluate, evidence_of
from keras_mnbab.bounds.matrices import single
from keras_mnbab.bounds.relaxations import relax
from keras_mnbab.bounds.statement import Scales, lines_of
from keras_mnbab.search.branching import blend


class Stored(NamedTuple):
    """Subproblems, one to a row."""

    lo: Array
    hi: Array
    duals: Duals


class Setting(NamedTuple):
    """What every wave shares, until the constraints change."""

    rough: Matrices
    exact: Matrices
    margins: Margins
    root: Problem
    neurons: Scales
    places: Array  # [U, 1]: 0, 1, 2 and so on
    matters: Array  # [U, 1]: 1 where the goal depends on the neuron
    constraint_sizes: Array  # [U, K]
    effort: Effort


class Summary(NamedTuple):
    """All that the host reads of most waves."""

    bound: Array  # [1, B]
    weights: Array
    neuron: Array  # [B]: the one with the best score
    scored: Array  # [1, B]: positive if any has a score
    w: Array  # [1, N], for the lowest bound


class Outcome(NamedTuple):
    summary: Summary
    children: Stored
    evidence: Duals
    point: Point


def advance(xp: Ops, setting: Setting, parents: Stored, turned_on: Array, turned_off: Array) -> Outcome:
    """Each column has one neuron `turned_on` or `turned_off` `[1, B]`, and -1 for the other."""
    (lo, hi, duals), neurons = map_arrays(xp.transpose, parents), setting.neurons
    lo = xp.where(setting.places == turned_on, xp.relu(lo), lo)
    hi = xp.where(setting.places == turned_off, xp.minimum(hi, 0), hi)
    below, above, gain = lines_of(xp, "relu", neurons, lo, hi, duals.tilt is not None)
    z_lo, z_hi = ((side - neurons.center) / neurons.radius for side in (lo, hi))
    problem = setting.root._replace(below=below, above=above, gain=gain, lo=z_lo, hi=z_hi)

    rough = single(problem, xp)
    duals, point = ascend(xp, setting.rough, rough, duals, setting.effort)
    evidence = evidence_of(duals, xp)
    bound, w = evaluate(xp, setting.exact, setting.margins, problem, duals_of(evidence, xp))

    height = xp.cast(relax("relu", lo, hi, xp).above[0].offset / neurons.half, "float32") * setting.matters
    pressure = xp.relu(-point.mu) + xp.matmul(setting.constraint_sizes, duals.gamma * rough.gamma_price)
    center, radius, slope, middle, half = single(neurons, xp)
    inputs = center + radius * point.z
    scores = pressure * blend(xp.relu(point.eta - (xp.relu(inputs) - slope * inputs - middle) / half), height)
    worst = xp.take(xp.transpose(w), xp.argmax(-xp.transpose(bound)))
    summary = Summary(bound, duals.weights, xp.argmax(scores), xp.total(scores), worst)
    return Outcome(summary, map_arrays(xp.transpose, Stored(lo, hi, duals)), evidence, point)


def remapped(xp: Ops, stored: Stored, change: Array) -> Stored:
    """With `gamma` for other constraints, by the map `[old, new]`."""
    return stored._replace(duals=stored.duals._replace(gamma=xp.matmul(stored.duals.gamma, change)))
