"""The one bound routine: back-substitution through a condensed system.

The generators are `xi` `[N]` for the inputs and `eta` `[U]` for the unstable neurons, all in [-1, 1]. Each neuron's
input is centred and scaled to `z = A xi + M eta`, where `M` is block lower triangular and no row of `|A|` and `|M|`
sums to more than 1. Its output is known through `eta`, which lies between lines in `z`.

Box cuts are all tilted by one vector `w` in [-1, 1] over the generators. Its part on `eta` is a dual. Its part on `xi`
has a closed form, whichever cancels most of each final coefficient, but the cuts need `A w` before that is known.
So they use a guess, the dual `lean`, and the bound pays for the difference.

The last axis of every array counts the B problems that are bounded together; it may be 1 where they agree.

A *plain* problem is about the whole box, with no splits, constraints or seed. It leaves out the fields for those.
"""

from typing import Any, NamedTuple

from keras_mnbab.backend import Array, Ops
from keras_mnbab.bounds.matrices import Matrix

TINY = 1e-30
"""Keeps `w` finite. It can cost a bound this much for each input."""


class Generators(NamedTuple):
    a: Matrix  # [U, N]
    m: tuple[Matrix, ...]  # for each layer: [its neurons, earlier neurons]


class Matrices(NamedTuple):
    """What the problems on one box share."""

    signed: Generators
    unsigned: Generators | None  # None turns box cuts off
    sizes: tuple[Array, ...]  # neurons in each layer
    center: Array  # [U, 1]: a ReLU turns on at z = -center
    over_plus: Array  # [U, 1]: 1 / (1 + center)
    over_minus: Array  # [U, 1]: 1 / (1 - center)
    rows: Any = None  # `Tiles` [K, 2 U]: multi-neuron constraints, rows . (z, eta) <= limits
    limits: Array = None  # [K, 1]


class Lines(NamedTuple):
    """The lines `(slope + mix * more_slope) z + offset + mix * more_offset`, for `mix` in [0, 1]. Each is `[U, B]`."""

    slope: Array
    offset: Array
    more_slope: Array
    more_offset: Array


class Problem(NamedTuple):
    """Bound `constant + on_xi . xi + on_eta . eta + t (seed . z)` from below, where `lo <= z <= hi`.

    With `Duals.weights`, the first three hold one column for each of several rows, and their weighted sum is bounded.
    """

    constant: Array  # [1, B]
    on_xi: Array  # [N, B]
    on_eta: Array  # [U, B], as are the rest
    below: Lines
    above: Lines
    gain: Array  # turns a ReLU's output into eta, where the second line above is the untilted box cut; else 0
    seed: Array = None
    lo: Array = None
    hi: Array = None
    price: Array = None  # the natural size of each beta
    gamma_price: Array = None  # [K, B]: and of each gamma


class Duals(NamedTuple):
    """Every value within the stated ranges gives a valid bound."""

    below: Array  # [U, B] in [0, 1]: the mix of the lines below; for a ReLU, its slope alpha
    above: Array  # [U, B] in [0, 1]: the mix of the lines above; for a ReLU, the box cut's weight
    tilt: Array  # [U, B] in [-1, 1]: w on eta; None without box cuts
    lean: Array  # [U, B]: the guess at A w; None without box cuts
    beta: Array = None  # [U, B]: above 0 prices z <= hi, and below 0 prices z >= lo
    gamma: Array = None  # [K, B], at least 0
    log_t: Array = None  # [1, B]
    weights: Array = None  # [rows, B], at least 0; None for a single row

    @property
    def is_plain(self) -> bool:
        return self.beta is None


class Cut(NamedTuple):
    """A ReLU's output is at most `((1 + center) / 2 - delta Gw) z + delta |G| (w zeta) + (1 + center) / 2`."""

    gw: Array
    delta: Array
    turn: Array  # d delta / d Gw, over 2 delta^2


class Pass(NamedTuple):
    """What back-substitution leaves behind."""

    bound: Array  # before the price of a wrong `lean`
    mu: Array  # the coefficient that reaches each eta
    nu: Array  # the coefficient that each neuron passes to its z
    w: Array  # on xi; without box cuts, the signs of the final coefficients
    pull: Array  # what box cuts add to mu, for each unit of tilt
    slopes: tuple[Array, Array]  # the lines in use below and above
    offsets: tuple[Array, Array]
    bend: Array  # above, the weight of |G| (w zeta)
    cut: Cut | None


class Point(NamedTuple):
    """Where the relaxation is least."""

    z: Array
    eta: Array
    mu: Array


def _last(xp: Ops, x: Array, size: Array) -> list[Array]:
    """`x` without its last layer, and that layer."""
    return xp.split(x, [xp.shape(x)[0] - size, size])


def _cut(xp: Ops, matrices: Matrices, duals: Duals) -> Cut:
    earlier, parts = duals.tilt, []
    for m, size in zip(matrices.signed.m[::-1], matrices.sizes[::-1], strict=True):
        earlier = _last(xp, earlier, size)[0]
        parts.append(m.times(xp, earlier))
    gw = duals.lean + xp.concat(parts[::-1])
    up, down = (1 + gw) * matrices.over_plus, (1 - gw) * matrices.over_minus  # 1 +- gw may round below zero
    return Cut(gw, 0.5 / xp.maximum(up, down), xp.where(up > down, -matrices.over_plus, matrices.over_minus))


def _goal(xp: Ops, problem: Problem, duals: Duals) -> tuple[Array, ...]:
    if duals.weights is None:
        return problem[:3]
    return tuple(xp.matmul(part, duals.weights) for part in problem[:3])


def backward(xp: Ops, matrices: Matrices, problem: Problem, duals: Duals) -> Pass:
    """Replace each `eta` by the line that its coefficient's sign calls for, last layer first; end with Hölder."""
    signed, unsigned, sizes = matrices[:3]
    sides = (problem.below, duals.below), (problem.above, duals.above)
    low, high = (lines.slope + mix * lines.more_slope for lines, mix in sides)
    offsets = [lines.offset + mix * lines.more_offset for lines, mix in sides]
    cut = bend = pull = None
    if unsigned:
        cut = _cut(xp, matrices, duals)
        bend = duals.above * problem.gain * cut.delta
        high = high - bend * cut.gw

    constant, on_xi, waiting = _goal(xp, problem, duals)
    if not duals.is_plain:
        beta, gamma = duals.beta * problem.price, duals.gamma * problem.gamma_price
        on_z, priced = _last(xp, matrices.rows.transposed_times(xp, gamma), xp.shape(beta)[0])
        on_zs, waiting = xp.split(on_z + beta + xp.exp(duals.log_t) * problem.seed, sizes), waiting + priced
        walls = xp.relu(beta) * problem.hi + xp.minimum(beta, 0) * problem.lo
        constant = constant - xp.total(walls) - xp.total(gamma * matrices.limits)
    lows, highs = xp.split(low, sizes), xp.split(high, sizes)
    if unsigned:
        bends, tilts, pull = xp.split(bend, sizes), xp.split(duals.tilt, sizes), xp.zeros_like(low)
    mus, nus, qs, pulls = ([None] * len(sizes) for _ in range(4))
    for k in reversed(range(len(sizes))):
        waiting, mus[k] = _last(xp, waiting, sizes[k])
        if unsigned:
            pull, pulls[k] = _last(xp, pull, sizes[k])
            mus[k] = mus[k] + pulls[k] * tilts[k]
        positive = xp.relu(mus[k])
        negative = mus[k] - positive
        nus[k] = positive * lows[k] + negative * highs[k]
        if not duals.is_plain:
            nus[k] = nus[k] + on_zs[k]
        waiting = waiting + signed.m[k].transposed_times(xp, nus[k])
        if unsigned:
            qs[k] = negative * bends[k]
            pull = pull + unsigned.m[k].transposed_times(xp, qs[k])

    mu, nu = xp.concat(mus), xp.concat(nus)
    g = on_xi + signed.a.transposed_times(xp, nu)
    if unsigned:
        room, pull = unsigned.a.transposed_times(xp, -xp.concat(qs)), xp.concat(pulls)
        larger = xp.maximum(xp.abs(g), room)
        w, loss = g / (larger + TINY), larger - room  # that is |g - room w|, but for TINY
    else:
        w, loss = xp.sign(g), xp.abs(g)
    bound = constant + xp.total(mu * xp.where(mu > 0, *offsets)) - xp.total(loss)
    return Pass(bound, mu, nu, w, pull, (low, high), (offsets[0], offsets[1]), bend, cut)


def forward(xp: Ops, matrices: Matrices, problem: Problem, duals: Duals, back: Pass) -> tuple[Duals, Point]:
    """Run the relaxed network from its worst input. That gives the gradient of `bound / t`, up to positive factors."""
    signed, unsigned, sizes = matrices[:3]
    is_below = back.mu > 0
    # Where w cancels a coefficient, that input is free. A high power of w eases it from the middle to a corner.
    square = back.w * back.w
    minus_xi = square * square * back.w
    zs = xp.split(-signed.a.times(xp, minus_xi), sizes)
    slopes, offsets = (xp.split(xp.where(is_below, *pair), sizes) for pair in (back.slopes, back.offsets))
    if unsigned:
        strays = xp.split(-unsigned.a.times(xp, back.w * minus_xi), sizes)
        bends, tilts = xp.split(xp.where(is_below, 0.0, back.bend), sizes), xp.split(duals.tilt, sizes)
    eta = tilted = back.mu[:0]
    for k in range(len(sizes)):
        zs[k] = zs[k] + signed.m[k].times(xp, eta)
        own = slopes[k] * zs[k] + offsets[k]
        if unsigned:
            strays[k] = strays[k] + unsigned.m[k].times(xp, tilted)
            own = own + bends[k] * strays[k]
            tilted = xp.concat([tilted, tilts[k] * own])
        eta = xp.concat([eta, own])

    z, positive = xp.concat(zs), xp.relu(back.mu)
    negative = back.mu - positive
    above = problem.above.more_slope * z + problem.above.more_offset
    on_tilt = None
    if back.cut:
        gw, delta, turn = back.cut
        swing = delta * (xp.concat(strays) - gw * z)
        above = above + problem.gain * swing
        on_gw = negative * back.bend * (2 * turn * swing - z)
        on_tilt = back.pull * eta + _through_m(xp, matrices, on_gw)
    below = problem.below.more_slope * z + problem.below.more_offset
    gradient = Duals(positive * below, negative * above, on_tilt, None)
    if not duals.is_plain:
        walls = problem.lo, problem.hi
        gradient = gradient._replace(
            beta=z - xp.where(duals.beta > 0, walls[1], xp.where(duals.beta < 0, walls[0], xp.clip(z, *walls))),
            gamma=matrices.rows.times(xp, xp.concat([z, eta])) - matrices.limits,
            log_t=xp.total(problem.seed * z) - back.bound * xp.exp(-duals.log_t),
        )
    if duals.weights is not None:
        rows = sum(xp.matmul(a, x, transposed=True) for a, x in zip(problem[1:3], (-minus_xi, eta), strict=True))
        gradient = gradient._replace(weights=rows + xp.reshape(problem.constant, [-1, 1]))
    return gradient, Point(z, eta, back.mu)


def _through_m(xp: Ops, matrices: Matrices, on_z: Array) -> Array:
    """The transpose of `M`, times `on_z`."""
    total = on_z[:0]
    for m, part in zip(matrices.signed.m, xp.split(on_z, matrices.sizes), strict=True):
        total = xp.concat([total + m.transposed_times(xp, part), xp.zeros_like(part)])
    return total
