"""Finding good duals, in float32, and evaluating them, in float64. Only the evaluation has to be right."""

from typing import NamedTuple

from keras_mnbab.backend import Array, Ops, map_arrays
from keras_mnbab.backend.records import T
from keras_mnbab.bounds.backsubstitution import Duals, Matrices, Point, Problem, backward, forward

RATES = Duals(below=1.0, above=1.0, beta=None, tilt=1.5, lean=None, gamma=1.0, log_t=2.0, weights=0.5)
MOMENTUM, MEMORY = 0.6, 0.95


class Effort(NamedTuple):
    steps: Array
    rate: Array
    beta_rate: Array  # as a share of `rate`


class Margins(NamedTuple):
    """What rounding can cost a bound, for each unit of a coefficient's size."""

    share: Array  # of any term that is summed
    on_nu: Array  # [U, 1]: that, and the error in z itself
    on_mu: Array  # [U, 1]: the error in a line
    on_gamma: Array  # [K, 1]


def evaluate(xp: Ops, matrices: Matrices, margins: Margins, problem: Problem, duals: Duals) -> tuple[Array, Array]:
    """The bound that `duals` prove, over `t`, and a `xi` near which it is reached.

    The rounding of `problem`'s own objective is left to its maker.
    """
    back, t = backward(xp, matrices, problem, duals), xp.exp(duals.log_t)
    direct = xp.abs(duals.beta * problem.price) + t * xp.abs(problem.seed)
    errors = xp.abs(back.nu) * margins.on_nu + xp.abs(back.mu) * margins.on_mu + direct * margins.share
    if back.cut:
        errors = errors + xp.relu(-back.mu) * back.bend * xp.abs(matrices.signed.a.times(xp, back.w) - duals.lean)
    error = xp.total(errors) + xp.total(duals.gamma * problem.gamma_price * margins.on_gamma)
    return (back.bound - error) / t, xp.cast(-back.w, "float32")


def _project(xp: Ops, old: Duals, new: Duals) -> Duals:
    weights = new.weights
    if weights is not None:
        weights = xp.relu(weights) + 1e-12
        weights = weights / xp.total(weights)
    return Duals(
        xp.clip(new.below, 0, 1),
        xp.clip(new.above, 0, 1),
        xp.where(old.beta * new.beta < 0, 0.0, new.beta),
        map_arrays(lambda tilt: xp.clip(tilt, -1, 1), new.tilt),
        new.lean,
        xp.relu(new.gamma),
        new.log_t,
        weights,
    )


def ascend(xp: Ops, matrices: Matrices, problem: Problem, duals: Duals, effort: Effort) -> tuple[Duals, Point]:
    """Projected Adam. Returns the last duals, and a mean of the relaxed minimisers that favours the late ones."""
    rates = RATES._replace(beta=effort.beta_rate)
    seeded = xp.sign(xp.total(xp.abs(problem.seed)))

    def step(i: Array, state: tuple[Duals, Duals, Duals, Point]) -> tuple[Duals, Duals, Duals, Point]:
        duals, mean, square, total = state
        back = backward(xp, matrices, problem, duals)
        gradient, point = forward(xp, matrices, problem, duals, back)
        gradient = gradient._replace(log_t=gradient.log_t * seeded)
        if duals.weights is not None:
            gradient = gradient._replace(weights=gradient.weights - xp.total(gradient.weights * duals.weights))
        mean = map_arrays(lambda a, g: MOMENTUM * a + g, mean, gradient)
        square = map_arrays(lambda a, g: MEMORY * a + g * g, square, gradient)
        unbias = (1 - MOMENTUM) / (1 - MOMENTUM ** (i + 1)) * xp.rsqrt((1 - MEMORY) / (1 - MEMORY ** (i + 1)))
        size = effort.rate * (1 - 0.95 * i / effort.steps) * unbias
        moved = map_arrays(lambda a, b, x, rate: x + size * rate * a * xp.rsqrt(b + 1e-24), mean, square, duals, rates)
        if back.cut:
            moved = moved._replace(lean=matrices.signed.a.times(xp, back.w))
        weight = 2 * (i + 1) / (effort.steps * (effort.steps + 1))
        return _project(xp, duals, moved), mean, square, map_arrays(lambda a, x: a + weight * x, total, point)

    zero = map_arrays(xp.zeros_like, duals._replace(lean=None))
    duals, _, _, point = xp.loop(step, effort.steps, (duals, zero, zero, Point(zero.beta, zero.beta, zero.beta)))
    return duals, point


def single(xp: Ops, record: T) -> T:
    """The record with float32 in place of float64."""
    return map_arrays(lambda x: xp.cast(x, "float32") if x.dtype == "float64" else x, record)


def solve(
    xp: Ops, matrices: tuple[Matrices, Matrices], margins: Margins, problem: Problem, duals: Duals, effort: Effort
) -> tuple[Array, Array, Duals, Point]:
    """Search with the first `matrices`, then evaluate with the second."""
    duals, point = ascend(xp, matrices[0], single(xp, problem), duals, effort)
    exact = map_arrays(lambda x: xp.cast(x, "float64"), duals)
    return *evaluate(xp, matrices[1], margins, problem, exact), duals, point
