"""What is tried first, for many inquiries on one network at once: DeepPoly, and the attack."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from keras_mnbab.backend import Budget, side_by_side, take
from keras_mnbab.bounds.deeppoly import DeepPoly
from keras_mnbab.bounds.network import Network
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


def sample(inquiry: Inquiry, count: int, rng: np.random.Generator) -> None:
    """Offer random points. Each coordinate is at an end of its range half the time, since extremes often are."""
    lower, upper = inquiry.box
    inquiry.offer(lower + (upper - lower) * np.clip(rng.uniform(-0.5, 1.5, (len(lower), count)), 0, 1))


def attack_all(
    inquiries: Sequence[Inquiry], attack: Attack, starts: int, steps: int, rng: np.random.Generator, budget: Budget
) -> None:
    """Descend from so many random points for each open case that is nearest to failing."""
    aims, width = [], max(inquiry.members.shape[1] for inquiry in inquiries)
    for inquiry in inquiries:
        cases = inquiry.open
        cases = cases[np.argsort(inquiry.upper[cases], kind="stable")[:RIVALS]]
        members = inquiry.members[np.repeat(cases, starts)][:, np.arange(width) % inquiry.members.shape[1]]
        box = tuple(np.repeat(side, len(members), axis=1) for side in inquiry.box)
        aims.append((box, inquiry.rows[members].T, inquiry.offsets[members, 0].T))
    (lower, upper), rows, offsets = side_by_side(aims)
    x = lower + (upper - lower) * rng.random(lower.shape)
    if starts > 1:
        x = attack.scatter(x, (lower, upper), rng)
    ends = np.cumsum([aim[2].shape[1] for aim in aims])
    path = attack.descend(x, (lower, upper), rows, offsets, np.geomspace(0.5, 0.2 / steps, steps))
    x, first = next(path)
    for step in range(steps):
        x, least = next(path)
        # Each inquiry's nearest margin, in units of what the descent has gained. Far from 0 on either side, it is done.
        nearest = np.minimum.reduceat(least / (first - least), np.r_[0, ends[:-1]])
        if budget.left <= 0 or ((nearest < -0.02) | ((nearest > 0.3) & (step >= steps // 4) & (starts == 1))).all():
            break
    for inquiry, points in zip(inquiries, np.split(x, ends[:-1], axis=1), strict=True):
        with suppress(Falsified):
            inquiry.offer(points)
