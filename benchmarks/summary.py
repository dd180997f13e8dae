"""Our runs beside the records, as text."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import geometric_mean, median

from benchmarks.records import PEERS, Records, Run

_CELL = 26
_BASES = {"deeppoly": "DeepPoly alone proves", "paper log": "the paper proves by branching"}


def header(width: int) -> str:
    titles = ("ours: s, subproblems", *PEERS)
    return f"{'instance':<{width}}  {'expected':<8}" + "".join(f" | {title:<{_CELL}}" for title in titles).rstrip()


def line(name: str, run: Run, records: Records, width: int) -> str:
    runs = (run, *(records.peers[peer].get(name) for peer in PEERS))
    cells = (f"{each.verdict:<8}{each.seconds:8.2f}{each.subproblems:10,}" if each else " " * _CELL for each in runs)
    text = " | ".join([f"{name:<{width}}  {records.expected[name].verdict:<8}", *cells]).rstrip(" |")
    return text + "  CONTRADICTION" * records.contradicts(name, run)


def summarise(title: str, runs: Mapping[str, Run], records: Records) -> Iterator[str]:
    counts = Counter(run.verdict for run in runs.values())
    yield (
        f"{title}: {counts['unsat']} verified, {counts['sat']} falsified, {counts['timeout']} timed out, "
        f"{counts['unknown']} otherwise unknown, of {len(runs)}"
    )
    yield f"  all: {_times(runs)}"
    for basis, words in _BASES.items():
        if part := {name: run for name, run in runs.items() if records.expected[name].basis == basis}:
            yield f"  the {len(part)} that {words}: {_times(part)}"
    for peer, theirs in {**records.peers, "the paper, branching time only": records.paper}.items():
        if runs.keys() & theirs.keys():
            yield f"  {peer}: {comparison(runs, theirs)}"


def _times(runs: Mapping[str, Run]) -> str:
    """The median is over every run, so a timeout counts with its full time."""
    seconds = [run.seconds for run in runs.values()]
    decided = sum(run.decided for run in runs.values())
    return f"{decided} decided, median {median(seconds):.2f} s, slowest {max(seconds):.2f} s"


def ratios(ours: Mapping[str, Run], theirs: Mapping[str, Run]) -> dict[str, float]:
    """Their time over ours, for each instance that both decided."""
    return {
        name: other.seconds / run.seconds
        for name, run in ours.items()
        if (other := theirs.get(name)) and run.decided and other.decided and run.seconds and other.seconds
    }


def comparison(ours: Mapping[str, Run], theirs: Mapping[str, Run]) -> str:
    shared = ours.keys() & theirs.keys()
    we, they = (sum(runs[name].decided for name in shared) for runs in (ours, theirs))
    text = f"it decided {they} of {len(shared)}, we {we}"
    if both := ratios(ours, theirs).values():
        text += f"; on the {len(both)} both decided, its time over ours is {geometric_mean(both):.2f}x (geom. mean)"
    return text
