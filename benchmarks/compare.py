"""`python -m benchmarks.compare OURS.csv NAME=OTHER.csv...`: our times beside other verifiers', in Markdown.

Each file needs the columns instance, verdict, seconds and subproblems. Only the instances in ours are compared.
"""

import argparse
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks import summary
from benchmarks.records import Run, read_runs
from keras_mnbab.cli.common import Parser

OURS = "keras-mnbab"
Runs = Mapping[str, Run]


def short(instance: str) -> str:
    """Without the radius that ends an oval21 name, or the network's name where the property repeats it."""
    return re.sub(r"/([^/]+)/\1-(img\d+)-eps[\d.]+$", r"/\1/\2", instance)


def cell(run: Run | None) -> str:
    if run is None:
        return "not run"
    if run.decided:
        return f"{run.seconds:.{3 if run.seconds < 0.1 else 2}f} s"
    return "timed out" if run.verdict == "timeout" else run.verdict


def table(ours: Runs, others: Mapping[str, Runs]) -> Iterator[str]:
    """Each ratio is the other verifier's time over ours."""
    columns = {"Instance": [f"`{short(name)}`" for name in ours], OURS: [cell(run) for run in ours.values()]}
    for title, theirs in others.items():
        ratios = summary.ratios(ours, theirs)
        columns[title] = [cell(theirs.get(name)) for name in ours]
        columns[f"{title} / ours"] = [f"{ratios[name]:.2f}x" if name in ratios else "" for name in ours]
    for row in (columns, ["---", *["---:"] * (len(columns) - 1)], *zip(*columns.values(), strict=True)):
        yield f"| {' | '.join(row)} |"


def losses(ours: Runs, theirs: Runs) -> Iterator[str]:
    """Where they decided an instance and we did not, and then where they were quicker, by the most seconds first."""
    won = {name: theirs[name] for name in ours if name in theirs and theirs[name].decided}
    gaps = {name: ours[name].seconds - run.seconds for name, run in won.items()}
    for name in sorted(won, key=lambda name: (ours[name].decided, -gaps[name])):
        times = f"{cell(ours[name])} against {cell(won[name])}"
        if not ours[name].decided:
            yield f"- `{short(name)}`: {times}"
        elif gaps[name] > 0:
            yield f"- `{short(name)}`: {times}, {gaps[name]:.3f} s slower"


def report(ours: Runs, others: Mapping[str, Runs]) -> Iterator[str]:
    yield from table(ours, others)
    for title, theirs in others.items():
        lost = list(losses(ours, theirs))
        yield f"\n{title}: {summary.comparison(ours, theirs)}. We are slower on {len(lost) or 'none'}."
        if lost:
            yield from ("", *lost)


def plot(ours: Runs, others: Mapping[str, Runs], path: Path) -> None:
    """How many of our instances each verifier decides within a time, 700 pixels wide."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    sides = {title: [runs[name] for name in ours if name in runs] for title, runs in {OURS: ours, **others}.items()}
    times = {title: sorted(run.seconds for run in runs if run.decided) for title, runs in sides.items()}
    taken = [run.seconds for runs in sides.values() for run in runs if 0 < run.seconds < float("inf")]
    left, right = min(taken, default=1) / 1.5, max(taken, default=1) * 1.1
    figure = Figure(figsize=(7, 3.6), dpi=100, layout="constrained")
    axis, height = figure.subplots(), float("inf")
    for title in sorted(times, key=lambda title: -len(times[title])):
        count, colour = len(times[title]), f"C{list(times).index(title)}"
        axis.step([left, *times[title], right], [*range(count + 1), count], where="post", color=colour, linewidth=2)
        height = min(count, height - 0.07 * len(ours))  # keeps the labels apart
        label = f"{title}: {count} of {len(sides[title])}"
        axis.text(1.01, height, label, color=colour, va="center", transform=axis.get_yaxis_transform())
    axis.set(xscale="log", xlim=(left, right), ylim=(0, 1.04 * len(ours)))
    axis.set(xlabel="seconds for each instance", ylabel="instances decided")
    axis.xaxis.set_major_formatter("{x:g}")
    axis.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axis.spines[["top", "right"]].set_visible(False)
    axis.grid(color="0.92")
    figure.savefig(path)


def named_file(text: str) -> tuple[str, Path]:
    title, _, path = text.partition("=")
    if not title or not path:
        raise argparse.ArgumentTypeError(f"expected NAME=OTHER.csv, not {text!r}")
    return title, Path(path)


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("ours", type=Path, metavar="OURS.csv", help="from benchmarks.run --output")
    parser.add_argument("others", type=named_file, nargs="+", metavar="NAME=OTHER.csv", help="another's results")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw instances decided against time")
    arguments = parser.parse_args(argv)
    try:
        ours, others = read_runs(arguments.ours), {title: read_runs(path) for title, path in arguments.others}
        if apart := [title for title, theirs in others.items() if not ours.keys() & theirs.keys()]:
            parser.error(f"{arguments.ours} shares no instance with {', '.join(apart)}")
        print(*report(ours, others), sep="\n")
        if arguments.plot:
            plot(ours, others, arguments.plot)
    except (OSError, ValueError) as error:
        parser.error(str(error).rstrip("."))


if __name__ == "__main__":
    main()
