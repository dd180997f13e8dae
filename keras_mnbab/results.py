"""What a verification call answers: one `Result` for a property, one `Report` for a data set."""

import math
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NoReturn

from keras_mnbab import display

if TYPE_CHECKING:
    from keras_mnbab.certificates.certificate import Certificate

DEFAULT_TIMEOUT = 60.0
"""Seconds for each property, unless the caller says otherwise."""

TIMED_OUT = "timed out"
"""The `reason` of a result that more time might have decided."""


class Status(StrEnum):
    """A verdict. Each member equals its lower-case name, so `result.status == "verified"` works."""

    VERIFIED = "verified"
    FALSIFIED = "falsified"
    UNKNOWN = "unknown"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The answer for one property.

    Attributes:
        status: Whether the property holds on the whole region, fails somewhere in it, or was not decided.
        counterexample: When falsified, an input in the region on which the model itself breaks the property.
        lower_bound: The property's worst margin over the region is at least this.
        upper_bound: The worst margin is at most this.
        subproblems: How many subproblems the search bounded, roots included.
        seconds: Wall-clock time spent on this property.
        reason: When unknown, why.
        history: `(seconds, lower_bound, upper_bound)` at moments along the search, ending with the present values.
        certificate: If one was asked for and there is a verdict, what `Verifier.check` needs to confirm it.
    """

    status: Status
    counterexample: Any = None
    lower_bound: float = -math.inf
    upper_bound: float = math.inf
    subproblems: int = 0
    seconds: float = 0.0
    reason: str = ""
    history: tuple[tuple[float, float, float], ...] = ()
    certificate: "Certificate | None" = None

    def __bool__(self) -> NoReturn:
        raise TypeError('A Result is verified, falsified or unknown. Test it with `result.status == "verified"`.')

    def __repr__(self) -> str:
        verdict = f"{self.status}: {self.reason}" if self.reason else self.status
        effort = f"subproblems={self.subproblems}, seconds={self.seconds:.3f}"
        return f"Result({verdict}, margin in {self._margin()}, {effort})"

    def _repr_html_(self) -> str:
        reason = [("reason", self.reason)] if self.reason else []
        effort = ("subproblems", self.subproblems), ("seconds", f"{self.seconds:.3f}")
        return display.fields([("status", self.status), *reason, ("worst margin", f"in {self._margin()}"), *effort])

    def _margin(self) -> str:
        return f"[{display.at_least(self.lower_bound)}, {display.at_most(self.upper_bound)}]"


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The answers for a data set. Its true robust accuracy lies between the verified and adversarial accuracies.

    Attributes:
        results: One result for each sample, in order.
        correct: For each sample, whether the model classifies it correctly when it is left unperturbed.
        indices: For each sample, its position in the data set. There are gaps only if the run was cut short.
    """

    results: tuple[Result, ...]
    correct: tuple[bool, ...]
    indices: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "indices", self.indices or tuple(range(len(self.results))))

    @property
    def counts(self) -> dict[Status, int]:
        """How many samples got each verdict."""
        counts = Counter(result.status for result in self.results)
        return {status: counts[status] for status in Status}

    @property
    def accuracy(self) -> float:
        """The share of samples classified correctly with no perturbation."""
        return self._share(sum(self.correct))

    @property
    def verified_accuracy(self) -> float:
        """The share of samples proved robust."""
        return self._share(self.counts[Status.VERIFIED])

    @property
    def adversarial_accuracy(self) -> float:
        """The share of samples not falsified."""
        return self._share(len(self.results) - self.counts[Status.FALSIFIED])

    def _share(self, count: int) -> float:
        return count / len(self.results) if self.results else math.nan

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items())
        return (
            f"Report({counts}; accuracy={self.accuracy:.1%}, verified_accuracy={self.verified_accuracy:.1%}, "
            f"adversarial_accuracy={self.adversarial_accuracy:.1%})"
        )

    def _repr_html_(self) -> str:
        shares = {
            "accuracy": self.accuracy,
            "verified accuracy": self.verified_accuracy,
            "adversarial accuracy": self.adversarial_accuracy,
        }
        return display.fields([*self.counts.items(), *((name, f"{share:.1%}") for name, share in shares.items())])


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `Verifier.evaluate`. `report` holds the samples that were finished."""

    def __init__(self, report: Report) -> None:
        super().__init__(f"stopped after {len(report.results)} samples")
        self.report = report
