"""From duals to a bound that can be relied on: one float64 pass, less a margin for its rounding.

Evidence is duals in the form that is evaluated, and that certificates store. Those that lie in [-1, 1] take 8 bits.
"""

from typing import NamedTuple

import numpy as np

from keras_mnbab.backend import NUMPY, Array, Ops, map_arrays
from keras_mnbab.bounds.backsubstitution import TINY, Duals, Matrices, Problem, backward
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.system import Constraints, System

GRID = 127
LEAST = Duals(below=0, above=0, tilt=-1, lean=-1, beta=-1e30, gamma=0, log_t=-60, weights=0)
MOST = Duals(below=1, above=1, tilt=1, lean=1, beta=1e30, gamma=1e30, log_t=60, weights=1e30)


class Margins(NamedTuple):
    """What rounding can cost a bound, for each unit of a coefficient's size. docs/rounding.md derives them."""

    share: Array  # of any term that is summed
    floor: Array  # whatever the coefficients: it covers `TINY` and underflow
    on_nu: Array  # [U, 1]: `share`, and the error in z itself
    on_mu: Array  # [U, 1]: the error in a line
    on_gamma: Array  # [K, 1]


def margins_of(system: System, constraints: Constraints) -> Margins:
    (_, on_z, on_eta, limits), neurons = constraints, system.neurons
    rounding = np.float64(share(system.width + len(limits)))
    on_gamma = rounding * np.abs(np.c_[on_z, on_eta, limits]).sum(1, keepdims=True)
    on_mu = 8 * rounding * neurons.extent / neurons.half
    return Margins(rounding, np.float64(2 * TINY * (system.inputs + 1)), rounding + neurons.error, on_mu, on_gamma)


def evidence_of(duals: Duals, xp: Ops = NUMPY) -> Duals:
    return Duals(*map_arrays(lambda x: xp.cast(xp.round(GRID * x), "int8"), duals[:4]), *duals[4:])


def duals_of(evidence: Duals, xp: Ops = NUMPY) -> Duals:
    """In float64 and within their ranges, whatever the evidence holds. NaN proves nothing."""

    def decoded(x: Array, least: float, most: float) -> Array:
        return xp.clip(xp.cast(x, "float64") / (GRID if x.dtype == "int8" else 1), least, most)

    return map_arrays(decoded, evidence, LEAST, MOST)


def evaluate(xp: Ops, matrices: Matrices, margins: Margins, problem: Problem, duals: Duals) -> tuple[Array, Array]:
    """The bound that `duals` prove, over `t` if there is a seed, and minus a `xi` near which it is reached.

    The rounding of `problem`'s own objective is left to its maker.
    """
    back = backward(xp, matrices, problem, duals)
    errors = xp.abs(back.nu) * margins.on_nu + xp.abs(back.mu) * margins.on_mu
    if back.cut:
        errors = errors + xp.relu(-back.mu) * back.bend * xp.abs(matrices.signed.a.times(xp, back.w) - duals.lean)
    bound = back.bound - xp.total(errors) - margins.floor
    if duals.is_plain:
        return bound, back.w
    seeded = xp.total(xp.abs(problem.seed))
    t = xp.exp(duals.log_t * xp.sign(seeded))
    direct = (xp.total(xp.abs(duals.beta * problem.price)) + t * seeded) * margins.share
    return (bound - direct - xp.total(duals.gamma * problem.gamma_price * margins.on_gamma)) / t, back.w
