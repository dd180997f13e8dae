"""Progress bars."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from keras_mnbab.results import Report, Result, Status

LONG = 3.0
"""Seconds after which work gets a bar that was neither asked for nor declined."""


def new_bar(shown: bool | None, unit: str, total: int | None = None, initial: int = 0) -> tqdm:
    return tqdm(total=total, initial=initial, unit=unit, disable=shown not in (True, None), delay=0 if shown else LONG)


@contextmanager
def progress_bar(total: int, resumed: Report, shown: bool | None) -> Iterator[Callable[[Iterable[Result]], None]]:
    """Gives a function to call with finished results. Samples that a budget left out end as unknown."""
    counts = {str(status): count for status, count in resumed.counts.items()}

    def advance(results: Iterable[Result]) -> None:
        for result in results:
            counts[result.status] += 1
            bar.set_postfix(counts, refresh=False)
            bar.update()

    with new_bar(shown, "sample", total, len(resumed.results)) as bar:
        yield advance
        advance([Result(Status.UNKNOWN)] * (total - sum(counts.values())))
