"""Finding good duals, in float32 or less. Nothing here has to be right: any duals give a valid bound."""

from typing import NamedTuple

from keras_mnbab.backend import Array, Ops, map_arrays
from keras_mnbab.bounds.backsubstitution import Duals, Matrices, Point, Problem, backward, forward

RATES = Duals(below=1.0, above=1.0, tilt=1.5, lean=None, log_t=2.0, weights=0.5)
MEMORY = 0.95

State = tuple[Duals, Duals, Duals, Point]


class Effort(NamedTuple):
    steps: Array
    rate: Array
    smooth_rate: Array  # for a smooth neuron's beta, as a share of `rate`


def ascend(xp: Ops, matrices: Matrices, problem: Problem, duals: Duals, effort: Effort) -> tuple[Duals, Point]:
    """Projected Adam. Returns the last duals and, unless they are plain, a mean of the late relaxed minimisers."""
    rates, momentum = (RATES, 0.6) if duals.is_plain else (_warm_rates(xp, matrices, problem, duals, effort), 0.3)
    seeded = None if duals.is_plain else xp.sign(xp.total(xp.abs(problem.seed)))

    def step(i: Array, state: State) -> State:
        duals, mean, square, total = state
        back = backward(xp, matrices, problem, duals)
        gradient, point = forward(xp, matrices, problem, duals, back)
        if not duals.is_plain:
            gradient = gradient._replace(log_t=gradient.log_t * seeded)
        if duals.weights is not None:
            gradient = gradient._replace(weights=gradient.weights - xp.total(gradient.weights * duals.weights))
        mean = map_arrays(lambda a, g: momentum * a + g, mean, gradient)
        square = map_arrays(lambda a, g: MEMORY * a + g * g, square, gradient)
        unbias = (1 - momentum) / (1 - momentum ** (i + 1)) * xp.rsqrt((1 - MEMORY) / (1 - MEMORY ** (i + 1)))
        size = effort.rate * (1 - 0.95 * i / effort.steps) * unbias
        moved = map_arrays(lambda a, b, x, rate: x + size * rate * a * xp.rsqrt(b), mean, square, duals, rates)
        if back.cut:
            moved = moved._replace(lean=matrices.signed.a.times(xp, back.w))
        weight = 2 * (i + 1) / (effort.steps * (effort.steps + 1))
        return _project(xp, duals, moved), mean, square, map_arrays(lambda a, x: a + weight * x, total, point)

    zero = map_arrays(xp.zeros_like, duals._replace(lean=None))
    start = duals, zero, map_arrays(lambda x: x + 1e-24, zero), Point(zero.beta, zero.beta, zero.beta)
    duals, _, _, point = xp.loop(step, effort.steps, start)
    return duals, point


def _warm_rates(xp: Ops, matrices: Matrices, problem: Problem, duals: Duals, effort: Effort) -> Duals:
    """For duals that start near their best. Prices move in proportion to their size, but a new split's must leap."""
    is_split, is_unpriced, is_smooth = (
        xp.cast(x == 0, "float32") for x in (problem.below.more_slope, duals.beta, matrices.center)
    )
    beta = 0.06 + 1.5 * xp.abs(duals.beta) + is_split * (0.75 + 13 * is_unpriced) + is_smooth * effort.smooth_rate
    return RATES._replace(below=0.4, above=0.6, beta=beta, gamma=1 + duals.gamma)


def _project(xp: Ops, old: Duals, new: Duals) -> Duals:
    tilt = map_arrays(lambda tilt: xp.clip(tilt, -1, 1), new.tilt)
    new = new._replace(below=xp.clip(new.below, 0, 1), above=xp.clip(new.above, 0, 1), tilt=tilt)
    if not new.is_plain:
        new = new._replace(beta=xp.where(old.beta * new.beta < 0, 0.0, new.beta), gamma=xp.relu(new.gamma))
    if new.weights is not None:
        weights = xp.relu(new.weights) + 1e-12
        new = new._replace(weights=weights / xp.total(weights))
    return new
