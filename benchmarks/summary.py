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
        if shared := [(run, theirs[name]) for name, run in runs.items() if name in theirs]:
            yield f"  {peer}: {_comparison(shared)}"


def _times(runs: Mapping[str, Run]) -> str:
    """The median is over every run, so a timeout counts with its full time."""
    seconds = [run.seconds for run in runs.values()]
    decided = sum(run.decided for run in runs.values())
    return f"{decided} decided, median {median(seconds):.2f} s, slowest {max(seconds):.2f} s"


def _comparison(pairs: list[tuple[Run, Run]]) -> str:
    ours, theirs = (sum(run.decided for run in side) for side in zip(*pairs, strict=True))
    text = f"it decided {theirs} of {len(pairs)}, we {ours}"
    if ratios := [b.seconds / a.seconds for a, b in pairs if a.decided and b.decided and b.seconds]:
        text += f"; on the {len(ratios)} both decided, its time over ours is {geometric_mean(ratios):.2f}x (geom. mean)"
    return text
