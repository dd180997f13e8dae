"""`python -m benchmarks.campaign`: looks for wrong verdicts, with the attack off. Fails if it finds one."""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tqdm import tqdm

from benchmarks import instances
from benchmarks.campaign import large, small
from benchmarks.campaign.trials import FAILED, OUTCOMES, Trial, attempt
from keras_mnbab import Status
from keras_mnbab.cli.common import Parser, number

PROGRAM = "python -m benchmarks.campaign"


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog=PROGRAM, description=__doc__)
    add = parser.add_argument
    add("--cases", type=int, default=0, metavar="N", help="so many random small networks, against an exact solver")
    add("--instances", type=int, default=0, metavar="N", help="so many benchmark instances, against a known input")
    add("--seed", type=int, default=0, help="of the first case or instance; each later one takes the next")
    add("--timeout", type=number, default=5, metavar="SECONDS", help="for each (default: %(default)s)")
    add("--data", type=Path, default=instances.DEFAULT_DATA, metavar="FOLDER", help="the folder with expected.csv")
    return parser


def run_part(name: str, draw: Callable[[int], Trial], arguments: argparse.Namespace) -> int:
    """Runs as many trials as the option `name` asks for. Returns how many failed."""
    seeds = range(arguments.seed, arguments.seed + getattr(arguments, name))
    counts, start = Counter[str](), time.perf_counter()
    for seed in tqdm(seeds, name, disable=None, leave=False):
        kind, detail = attempt(draw, seed, arguments.timeout)
        counts[kind] += 1
        if kind in (FAILED, Status.UNKNOWN):
            tqdm.write(f"{kind.upper()}: {PROGRAM} --{name} 1 --seed {seed}\n  {detail}")
    tally = ", ".join(f"{counts[kind]} {kind}" for kind in OUTCOMES)
    print(f"{len(seeds)} {name} from seed {seeds.start}, in {time.perf_counter() - start:.0f} s: {tally}", flush=True)
    return counts[FAILED]


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if min(arguments.cases, arguments.instances, arguments.seed) < 0 or not arguments.cases + arguments.instances:
        parser.error("expected a positive --cases or --instances, and no negative number")
    failures = run_part("cases", small.draw, arguments) if arguments.cases else 0
    if arguments.instances and arguments.data.is_dir():
        failures += run_part("instances", partial(large.draw, arguments.data), arguments)
    elif arguments.instances:
        print(f"The instances are skipped: {arguments.data} is absent.")
    return int(bool(failures))
