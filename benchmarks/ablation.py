"""`python -m benchmarks.ablation`: the MN-BaB paper's six configurations and our defaults, beside the paper's logs.

Runs are kept in a CSV file as they finish, and the table and the plot are made from that file.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks import instances
from benchmarks.measure import measure
from benchmarks.records import Records, Run, paper_runs
from keras_mnbab.cli.common import silence_libraries

PAPER_ROWS = [
    (False, "babsr"),
    (False, "babsr+cab"),
    (True, "babsr"),
    (True, "babsr+cab"),
    (True, "acs"),
    (True, "acs+cab"),
]
IMAGES = {"resnet6a": "3,20,40,51", "resnet6b": "42,56"}
Runs = dict[str, dict[str, Run]]


def title(multi_neuron: bool, branching: str) -> str:
    return f"{'constraints, ' * multi_neuron}{branching.upper().replace('BABSR', 'BaBSR').replace('+', ' + ')}"


def configurations() -> Iterator[tuple[str, dict[str, Any]]]:
    """The paper bounds later layers again after every split, whether or not it prices that."""
    for multi_neuron, branching in PAPER_ROWS:
        rule, _, cost = branching.partition("+")
        choices = {"multi_neuron": multi_neuron, "branching": rule, "cost_adjusted": bool(cost)}
        yield title(multi_neuron, branching), {"box_cuts": False, "tighten": False, "rebound": True, **choices}
    yield "defaults", {}


def run_missing(arguments: argparse.Namespace) -> None:
    records, done = Records.read(arguments.data), read(arguments.output)
    chosen = [each for name in IMAGES for each in instances.load(name, arguments.data, getattr(arguments, name))]
    for name, options in configurations():
        missing = [each for each in chosen if each.name not in done.get(name, {})]
        for instance, run, _ in measure(missing, records, arguments.timeout, options):
            if records.contradicts(instance, run):
                raise SystemExit(f"CONTRADICTED: {instance} with {name}")
            with arguments.output.open("a", newline="", encoding="utf-8") as file:
                csv.writer(file).writerow([name, instance, run.verdict, f"{run.seconds:.2f}", run.subproblems])


def read(path: Path) -> Runs:
    runs: Runs = {}
    for row in instances.read_csv(path, ("configuration", "instance", *Run._fields)):
        run = Run(row["verdict"], float(row["seconds"]), int(row["subproblems"]))
        runs.setdefault(row["configuration"], {})[row["instance"]] = run
    return runs


def short(instance: str) -> str:
    return instance.replace("mnbab/resnet6", "").upper().replace("/", " ")


def table(runs: Runs) -> Iterator[str]:
    """Subproblems for each image, with `>` where time ran out. The ratio is to the first row."""
    first = next(iter(runs.values()))
    yield "| Configuration | Verified | Seconds | Fewer subproblems | " + " | ".join(map(short, first)) + " |"
    yield "| --- " + "| ---: " * (3 + len(first)) + "|"
    for name, row in runs.items():
        ratio = geometric_mean(max(first[key].subproblems, 1) / max(row[key].subproblems, 1) for key in first)
        cells = (f"{'>' * (not row[key].decided)}{row[key].subproblems:,}" for key in first)
        seconds = sum(min(row[key].seconds, 600) for key in first)
        verified = sum(row[key].decided for key in first)
        yield f"| {name} | {verified} | {seconds:,.0f} | {ratio:,.1f}x | {' | '.join(cells)} |"


def plot(ours: Runs, paper: Runs, path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), sharey=True, layout="constrained")
    panels = (paper, "subproblems", "The paper"), (ours, "subproblems", "Ours"), (ours, "seconds", "Ours")
    for axis, (runs, field, heading) in zip(axes, panels, strict=True):
        for i, key in enumerate(ours["defaults"]):
            values, colour = [max(getattr(row[key], field), field == "subproblems") for row in runs.values()], f"C{i}"
            axis.plot(values, range(len(values)), color=colour, alpha=0.35, label=short(key))
            fills = [colour if row[key].decided else "white" for row in runs.values()]
            axis.scatter(values, range(len(values)), c=fills, edgecolors=colour, zorder=3)
        axis.set(xscale="log", xlabel=f"{field} (hollow: timed out)", title=heading, yticks=range(len(ours)))
    for axis in axes[:2]:
        axis.set(xlim=(0.7, 1.5 * max(run.subproblems for row in paper.values() for run in row.values())))
    axes[0].set(yticklabels=list(ours), ylim=(len(ours) - 0.5, -0.5))
    axes[2].legend(title="Image", loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ablation", description=__doc__)
    parser.add_argument("--data", type=Path, default=instances.DEFAULT_DATA, metavar="FOLDER")
    parser.add_argument(
        "--output", type=Path, default=Path("ablation.csv"), metavar="CSV", help="the plot goes beside it"
    )
    parser.add_argument("--timeout", type=float, default=15)
    for name, images in IMAGES.items():
        parser.add_argument(f"--{name}", type=instances.image_list, default=images, help=f"images (default {images})")
    arguments = parser.parse_args()
    arguments.output.touch()
    run_missing(arguments)
    ours, paper = read(arguments.output), {title(*row): paper_runs(arguments.data, *row) for row in PAPER_ROWS}
    paper = {name: {key: row[key] for key in ours["defaults"]} for name, row in paper.items()}
    print("Ours", *table(ours), "", "The paper", *table(paper), sep="\n")
    plot(ours, paper, arguments.output.with_suffix(".png"))


if __name__ == "__main__":
    with silence_libraries():
        main()
