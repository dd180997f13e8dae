"""How far a sample is from its nearest adversarial example, and how accuracy falls as `epsilon` grows.

Regions are nested. A proof at one radius holds at every smaller one, and a counterexample at every larger one.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_mnbab import display
from keras_mnbab.backend.clock import Clock
from keras_mnbab.results import TIMED_OUT, Interrupted, Result, Status

GROWTH = 4
"""The factor by which the radius grows until there is a counterexample, and by which time limits grow."""


@dataclass(frozen=True, eq=False, repr=False)
class Radius:
    """A bracket on the distance, in the largest change to any feature, from a sample to a misclassified input.

    Attributes:
        lower: Every input within this distance is proved to keep the label, if `correct`.
        upper: `counterexample` lies within this distance. It is infinite if none was found.
        counterexample: The nearest misclassified input that was found, or None.
        correct: Whether the sample itself is proved to keep the label. If not, `lower` is 0.
    """

    lower: float = 0.0
    upper: float = math.inf
    counterexample: Any = None
    correct: bool = False

    def status(self, epsilon: float) -> Status:
        """The verdict that the bracket implies at `epsilon`."""
        if epsilon >= self.upper:
            return Status.FALSIFIED
        return Status.VERIFIED if self.correct and epsilon <= self.lower else Status.UNKNOWN

    def __repr__(self) -> str:
        return f"Radius(lower={display.at_least(self.lower)}, upper={display.at_most(self.upper)})"

    def _repr_html_(self) -> str:
        rows = ("proved up to", display.at_least(self.lower)), ("counterexample within", display.at_most(self.upper))
        return display.fields(rows)


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """A data set's robust accuracy at each of `epsilons`. It lies between the verified and adversarial accuracies.

    Attributes:
        epsilons: The radii, in rising order.
        radii: For each sample, what was learnt of its radius.
    """

    epsilons: np.ndarray
    radii: tuple[Radius, ...]

    @property
    def verified_accuracy(self) -> np.ndarray:
        """At each radius, the share of samples proved robust."""
        return (self._statuses() == Status.VERIFIED).mean(axis=1)

    @property
    def adversarial_accuracy(self) -> np.ndarray:
        """At each radius, the share of samples not falsified."""
        return (self._statuses() != Status.FALSIFIED).mean(axis=1)

    def _statuses(self) -> np.ndarray:
        return np.array([[radius.status(epsilon) for radius in self.radii] for epsilon in self.epsilons], object)

    def _rows(self) -> list[tuple[str, str, str]]:
        points = zip(self.epsilons, self.verified_accuracy, self.adversarial_accuracy, strict=True)
        return [(f"{epsilon:.4g}", f"{low:.1%}", f"{high:.1%}") for epsilon, low, high in points]

    def __repr__(self) -> str:
        return "Curve(" + ", ".join(f"{epsilon}: {low} to {high}" for epsilon, low, high in self._rows()) + ")"

    def _repr_html_(self) -> str:
        return display.table(("epsilon", "verified accuracy", "adversarial accuracy"), self._rows())


def narrowed(radius: Radius, x: np.ndarray, epsilon: float, result: Result) -> Radius:
    """`radius`, given the `result` at `epsilon` around `x`. Inputs are flat."""
    if result.status == Status.VERIFIED:
        return replace(radius, lower=max(radius.lower, epsilon), correct=True)
    if result.status == Status.FALSIFIED:
        distance = float(np.abs(result.counterexample - x).max())
        rounded_up = math.nextafter(distance, math.inf) if distance else 0.0
        return replace(radius, upper=min(epsilon, rounded_up), counterexample=result.counterexample)
    return radius


def bracket(
    decide: Callable[[float, float], Result],
    x: np.ndarray,
    reach: float,
    tolerance: float,
    clock: Clock,
    advance: Callable[[], object],
) -> Radius:
    """Bisects until `upper - lower <= tolerance * upper`. `decide(epsilon, timeout)` verifies the flat `x`.

    Radii near the true one cost the most. So each gets little time at first, the search closes in on the undecided
    ones from both sides, and only then are they given more. Beyond `reach`, the region grows no further.
    """
    scale = float(np.abs(x).max()) or 1.0
    limit = reach if math.isfinite(reach) else 1000 * max(scale, 1.0)
    radius, allowance = narrowed(Radius(), x, 0.0, decide(0.0, clock.left)), min(clock.left / 16, 1.0)
    undecided: dict[float, str] = {}
    while clock.left > 0 and radius.lower < min(limit, (1 - tolerance) * radius.upper):
        undecided = {epsilon: why for epsilon, why in undecided.items() if radius.lower < epsilon < radius.upper}
        epsilon = _next_radius(radius, sorted(undecided), scale, limit, tolerance)
        if epsilon is not None:
            result = decide(epsilon, min(allowance, clock.left))
            radius, undecided[epsilon] = narrowed(radius, x, epsilon, result), result.reason
            if result.reason == TIMED_OUT and not radius.lower:  # on a large model, even an easy radius takes longer
                allowance *= 2
            advance()
        elif TIMED_OUT in undecided.values():
            undecided = {epsilon: why for epsilon, why in undecided.items() if why != TIMED_OUT}
            allowance *= GROWTH
        else:
            break
    return replace(radius, lower=math.inf) if radius.status(reach) == Status.VERIFIED else radius


def _next_radius(radius: Radius, undecided: list[float], scale: float, limit: float, tolerance: float) -> float | None:
    """The middle of a gap beside the undecided radii, or None once both gaps are narrow. Proofs come first."""
    farthest = max([radius.lower, *undecided])
    if math.isinf(radius.upper) and farthest < limit:
        return min(max(GROWTH * farthest, scale / 64), limit)
    top = min(radius.upper, limit)
    edges = undecided or [top]
    for low, high in (radius.lower, edges[0]), (edges[-1], top):
        narrow = max(min(edges[-1] - edges[0], high / 4), tolerance * min(top, scale) / 4)
        if high - low > narrow and low < (middle := (low + high) / 2) < high:
            return middle
    return None


def sweep(
    decide_all: Callable[[list[int], float, float], Sequence[Result]],
    x: np.ndarray,
    epsilons: np.ndarray,
    clock: Clock,
    advance: Callable[[], object],
) -> list[Radius]:
    """Bisects the rising `epsilons` for all of the flat samples `x` together, asking only what no answer implies.

    `decide_all(samples, epsilon, budget)` verifies the samples with those indices. `advance` follows each radius.
    """
    radii = [Radius()] * len(x)
    for done, epsilon in enumerate(_middle_first(epsilons.tolist())):
        samples = [index for index, radius in enumerate(radii) if radius.status(epsilon) == Status.UNKNOWN]
        if samples:
            budget = max(clock.left, 0) / (len(epsilons) - done)
            try:
                results = decide_all(samples, epsilon, budget)
            except Interrupted:  # Its report is for some samples at one radius, and would pass for the data set's.
                raise KeyboardInterrupt from None
            for index, result in zip(samples, results, strict=True):
                radii[index] = narrowed(radii[index], x[index], epsilon, result)
        advance()
    return radii


def _middle_first(values: list[float]) -> Iterator[float]:
    """The middle value, then the middle of each half, and so on."""
    spans = deque([values])
    while spans:
        if span := spans.popleft():
            middle = len(span) // 2
            yield span[middle]
            spans += span[:middle], span[middle + 1 :]
