"""What is already known of each instance: its verdict, the peer's runs and the paper's."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.instances import read_csv

PEERS = ("abcrown_cpu2", "abcrown_h200")


class Run(NamedTuple):
    """One verifier's attempt at one instance. `verdict` is `unsat`, `sat`, `timeout` or `unknown`."""

    verdict: str
    seconds: float
    subproblems: int

    @property
    def decided(self) -> bool:
        return self.verdict in ("sat", "unsat")


class Expected(NamedTuple):
    verdict: str
    basis: str
    best_seconds: float


@dataclass(frozen=True)
class Records:
    """Each mapping is by instance name. `paper` is the full method's branch and bound, on the authors' GPU."""

    expected: dict[str, Expected]
    peers: dict[str, dict[str, Run]]
    paper: dict[str, Run]

    @classmethod
    def read(cls, data: Path) -> "Records":
        expected = {
            row["instance"]: Expected(row["verdict"], row["basis"], float(row["best2021_seconds"] or "inf"))
            for row in read_csv(data / "expected.csv")
        }
        return cls(expected, {peer: read_runs(data / "peers" / f"{peer}.csv") for peer in PEERS}, paper_runs(data))

    def contradicts(self, name: str, run: Run) -> bool:
        known = {self.expected[name].verdict, *(runs[name].verdict for runs in self.peers.values() if name in runs)}
        return run.decided and {"sat", "unsat"} <= known | {run.verdict}

    def difficulty(self, name: str) -> tuple[bool, bool, float]:
        """Sorts last the instance that is likeliest to need every part of the search."""
        expected = self.expected[name]
        return expected.verdict != "sat", expected.basis != "deeppoly", expected.best_seconds


def paper_runs(data: Path, multi_neuron: bool = True, branching: str = "acs+cab") -> dict[str, Run]:
    """One row of the paper's ablation. `branching` is `babsr`, `babsr+cab`, `acs` or `acs+cab`."""
    return {
        f"mnbab/{row['network']}/{row['image']}": _run(row)
        for row in read_csv(data / "mnbab" / "paper_ablation.csv")
        if int(row["multi_neuron"]) == multi_neuron and row["branching"] == branching
    }


def read_runs(path: Path) -> dict[str, Run]:
    """Any verifier's results, in the file's order. Where it ran an instance twice, its better run."""
    runs: dict[str, list[Run]] = {}
    for row in read_csv(path):
        if missing := [column for column in ("instance", *Run._fields) if row.get(column) is None]:
            raise ValueError(f"{path} has a row without {', '.join(missing)}.")
        runs.setdefault(row["instance"], []).append(_run(row))
    return {name: max(tries, key=lambda run: (run.decided, -run.seconds)) for name, tries in runs.items()}


def _run(row: dict[str, str]) -> Run:
    return Run(row["verdict"], float(row["seconds"] or "inf"), int(row["subproblems"] or 0))
