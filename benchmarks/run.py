"""`python -m benchmarks.run SET...`: our verdicts and times beside the known ones. Fails on a contradiction."""

import argparse
import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks import instances, summary
from benchmarks.instances import Instance
from benchmarks.measure import Measurement, measure
from benchmarks.records import Records, Run
from keras_mnbab.cli.common import Parser, add_search_arguments, search_options, silence_libraries


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("sets", nargs="+", choices=instances.SETS, metavar="SET", help=", ".join(instances.SETS))
    add("--data", type=Path, default=instances.DEFAULT_DATA, metavar="FOLDER", help="the folder with expected.csv")
    add("--images", type=instances.image_list, metavar="0-9,12", help="these images of the paper's networks")
    add("--only", default="", metavar="SUBSTRING", help="the instances whose name holds this")
    add("--output", type=Path, metavar="CSV", help="append each result to this file as it comes")
    add_search_arguments(parser)
    return parser


def append(path: Path, measurement: Measurement, settings: Mapping[str, Any]) -> None:
    name, run, result = measurement
    bounds = {"lower_bound": result.lower_bound, "upper_bound": result.upper_bound, "reason": result.reason}
    row = {"instance": name, **run._asdict(), **bounds, **settings}
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(row))
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def run_set(title: str, chosen: list[Instance], records: Records, arguments: argparse.Namespace) -> dict[str, Run]:
    width = max(len(instance.name) for instance in chosen)
    options, runs = search_options(arguments), {}
    print(summary.header(width))
    try:
        for measurement in measure(chosen, records, arguments.timeout, options):
            runs[measurement.name] = measurement.run
            print(summary.line(measurement.name, measurement.run, records, width), flush=True)
            if arguments.output:
                append(arguments.output, measurement, {"timeout": arguments.timeout, **options})
    finally:
        if runs:
            print(*summary.summarise(title, runs, records), "", sep="\n", flush=True)
    return runs


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    try:
        records = Records.read(arguments.data)
        loaded = {name: instances.load(name, arguments.data, arguments.images) for name in arguments.sets}
        if arguments.output:
            arguments.output.touch()
    except (OSError, ValueError) as error:
        parser.error(str(error).rstrip("."))
    sets = {title: [each for each in found if arguments.only in each.name] for title, found in loaded.items()}
    if not any(sets.values()):
        parser.error("no instance matches --images and --only")
    runs = [
        pair for title, chosen in sets.items() if chosen for pair in run_set(title, chosen, records, arguments).items()
    ]
    if wrong := [name for name, run in runs if records.contradicts(name, run)]:
        print(f"CONTRADICTED: {', '.join(wrong)}")
    return int(bool(wrong))


if __name__ == "__main__":
    with silence_libraries():
        raise SystemExit(main())
