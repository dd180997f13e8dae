"""What is tried first, for many inquiries on one network at once: DeepPoly, and the attack."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from keras_mnbab.backend import Budget, side_by_side, take
from keras_mnbab.bounds.deeppoly import DeepPoly
from keras_mnbab.bounds.network import Network
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.bounds.rounding import model_noise
from keras_mnbab.search.attack import Attack
from keras_mnbab.search.inquiry import Falsified, Inquiry
from keras_mnbab.search.steps import Sweep

RIVALS = 12
"""The attack aims at no more cases than this."""


def is_light(network: Network) -> bool:
    """Whether back-substituting every neuron through the layers is quicker than condensing."""
    return network.work * sum(network.widths[2:]) < 2**30


def bound_all(inquiries: Sequence[Inquiry], substitute: bool, budget: Budget) -> None:
    if not inquiries:
        return
    network, box = inquiries[0].network, side_by_side([inquiry.box for inquiry in inquiries])
    poly = DeepPoly(network, box, budget, side_by_side([tuple(inquiry.layers) for inquiry in inquiries]), substitute)
    rows = np.zeros((network.widths[-1], max(len(inquiry.rows) for inquiry in inquiries), len(inquiries)))
    for i, inquiry in enumerate(inquiries):
        rows[:, : len(inquiry.rows), i] = inquiry.rows.T
    least, noise = poly.planes(rows).least, model_noise(network, box, poly.layers)
    for i, inquiry in enumerate(inquiries):
        inquiry.record(Sweep(substitute))
        inquiry.layers = take(tuple(poly.layers), slice(i, i + 1))
        inquiry.bound_rows(least[: len(inquiry.rows), i] + inquiry.offsets[:, 0], noise[:, i, None])


def attack_all(
    inquiries: Sequence[Inquiry], attack: Attack, starts: int, steps: int, rng: np.random.Generator, budget: Budget
) -> None:
    """Descend from so many random points for each open case that is nearest to failing."""
    width = max(inquiry.members.shape[1] for inquiry in inquiries)
    aims = [_aim(inquiry, np.repeat(_rivals(inquiry), starts), width) for inquiry in inquiries]
    (lower, upper), rows, offsets = side_by_side(aims)
    x = lower + (upper - lower) * rng.random(lower.shape)
    if starts > 1:
        x = attack.scatter(x, (lower, upper), rng)
    edges = np.cumsum([0, *(aim[2].shape[1] for aim in aims)])
    path = attack.descend(x, (lower, upper), rows, offsets, np.geomspace(0.5, 0.2 / steps, steps))
    x = _until_done(path, edges, steps // 4 if starts == 1 else steps, budget)
    for inquiry, points in zip(inquiries, np.split(x, edges[1:-1], axis=1), strict=True):
        with suppress(Falsified):
            inquiry.offer(points)


def attack_from_samples(inquiry: Inquiry, attack: Attack, rng: np.random.Generator, budget: Budget) -> None:
    """For few inputs: descend in short strides from the best of many random points.

    Each coordinate is at an end of its range half the time, since extremes often are.
    """
    (lower, upper), count = inquiry.box, int(np.clip(2**27 // inquiry.network.work, 32, 8192))
    points = lower + (upper - lower) * np.clip(rng.uniform(-0.5, 1.5, (len(lower), count)), 0, 1)
    margins, cases = inquiry.margins(inquiry.network(points)), _rivals(inquiry)
    best = np.argsort(margins[cases], axis=1)[:, : int(np.clip(count // 2 // len(cases), 2, 32))]
    aim = _aim(inquiry, np.repeat(cases, best.shape[1]), inquiry.members.shape[1])
    path = attack.descend(points[:, best.ravel()], *aim, np.geomspace(1e-2, 1e-4, 40))
    inquiry.offer(_until_done(path, np.array([0, best.size]), 40, budget))


def _rivals(inquiry: Inquiry) -> np.ndarray:
    return inquiry.open[np.argsort(inquiry.upper[inquiry.open], kind="stable")[:RIVALS]]


def _aim(inquiry: Inquiry, cases: np.ndarray, width: int) -> tuple[Interval, np.ndarray, np.ndarray]:
    """A column for each case: its box, and its rows and offsets, repeated up to `width`."""
    members = inquiry.members[cases][:, np.arange(width) % inquiry.members.shape[1]]
    return take(inquiry.box, np.zeros(len(cases), int)), inquiry.rows[members].T, inquiry.offsets[members, 0].T


def _until_done(
    path: Iterator[tuple[np.ndarray, np.ndarray]], edges: np.ndarray, patience: int, budget: Budget
) -> np.ndarray:
    """The best points, once each inquiry's columns have clearly failed or, after `patience` steps, clearly cannot."""
    x, first = next(path)
    for step, (x, least) in enumerate(path):  # noqa: B007
        nearest = np.minimum.reduceat(least / (first - least), edges[:-1])  # in units of what the descent has gained
        if budget.left <= 0 or ((nearest < -0.02) | ((nearest > 0.3) & (step >= patience))).all():
            break
    return x
