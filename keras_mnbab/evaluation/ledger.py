"""What is known so far about each sample."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from keras_mnbab.evaluation.tasks import Attempt
from keras_mnbab.results import TIMED_OUT, Report, Result, Status

_UNTOUCHED = Result(Status.UNKNOWN, reason=TIMED_OUT)


class Ledger:
    """The latest attempt at each sample, with what the earlier ones found folded in."""

    def __init__(self, correct: Sequence[bool], timeout: float, earlier: Iterable[Attempt] = ()):
        self.correct, self.timeout = correct, timeout
        self.latest = {attempt.position: attempt for attempt in earlier}

    def is_final(self, attempt: Attempt) -> bool:
        """Whether no more time is due to the sample."""
        return attempt.result.reason != TIMED_OUT or max(attempt.allowed, screening(attempt)) >= self.timeout

    def unseen(self) -> list[int]:
        return [position for position in range(len(self.correct)) if position not in self.latest]

    def open(self) -> list[Attempt]:
        """The attempts that are not final. The nearer one of its bounds is to zero, the sooner an attempt comes."""
        waiting = (attempt for attempt in self.latest.values() if not self.is_final(attempt))
        return sorted(waiting, key=lambda a: (min(-a.result.lower_bound, a.result.upper_bound), a.position))

    def merged(self, attempt: Attempt) -> Attempt:
        """`attempt`, with the tighter of its own and the earlier bounds, and all the effort spent on the sample."""
        if (earlier := self.latest.get(attempt.position)) is None:
            return attempt
        old, new, offset = earlier.result, attempt.result, earlier.result.seconds - screening(earlier)

        def moment(seconds: float, lower: float, upper: float) -> tuple[float, float, float]:
            upper = min(upper, old.upper_bound)
            return seconds + offset, min(max(lower, old.lower_bound), upper), upper

        seconds, lower, upper = moment(new.seconds, new.lower_bound, new.upper_bound)
        result = replace(
            new,
            lower_bound=lower,
            upper_bound=upper,
            subproblems=old.subproblems + new.subproblems,
            seconds=seconds,
            history=(*old.history, *(moment(*each) for each in new.history)),
        )
        return attempt._replace(result=result)

    def finished(self) -> list[int]:
        return sorted(position for position, attempt in self.latest.items() if self.is_final(attempt))

    def report(self, positions: Sequence[int]) -> Report:
        results = (self.latest[i].result if i in self.latest else _UNTOUCHED for i in positions)
        return Report(tuple(results), tuple(self.correct[i] for i in positions), tuple(positions))


def screening(attempt: Attempt) -> float:
    """The seconds that the cheap rungs took, if no search has counted them yet."""
    return 0.0 if attempt.allowed else attempt.result.seconds
