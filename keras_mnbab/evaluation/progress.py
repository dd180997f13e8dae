"""The progress bar of an evaluation."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

from keras_mnbab.results import Report, Result, Status


@contextmanager
def progress_bar(total: int, resumed: Report, shown: bool) -> Iterator[Callable[[Iterable[Result]], None]]:
    """Gives a function to call with finished results. Samples that a budget left out end as unknown."""
    counts = {str(status): count for status, count in resumed.counts.items()}

    def advance(results: Iterable[Result]) -> None:
        for result in results:
            counts[result.status] += 1
            bar.set_postfix(counts, refresh=False)
            bar.update()

    with tqdm(total=total, initial=len(resumed.results), unit="sample", disable=not shown) as bar:
        yield advance
        advance([Result(Status.UNKNOWN)] * (total - sum(counts.values())))
