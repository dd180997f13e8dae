"""A quick run of the soundness campaign: it finds nothing wrong, reaches every rung, and catches planted bugs."""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.campaign import command, large, small
from benchmarks.campaign.trials import FAILED, WITHHELD, attempt, faults
from keras_mnbab import Result, Status
from keras_mnbab.bounds import hulls, relaxations
from keras_mnbab.bounds.deeppoly import DeepPoly
from keras_mnbab.bounds.solver import Solver
from keras_mnbab.bounds.statement import Statement
from keras_mnbab.search import boxes, input_search, leaves
from keras_mnbab.search.engine import Engine
from keras_mnbab.search.subproblems import Prover

QUICK = range(150)
RUNGS = {
    "DeepPoly": (DeepPoly, "planes"),
    "condensed bounds": (Solver, "solve"),
    "tightening": (Prover, "tightened"),
    "multi-neuron constraints": (hulls, "_with_limits"),
    "neuron branching": (Prover, "split"),
    "linear programs": (leaves, "solve_leaf"),
    "input splitting": (input_search.InputSearch, "search"),
}


def tap(monkeypatch, owner, name, change):
    """Passes a function's results through `change`, also in the modules that import it by name."""
    real = getattr(owner, name)
    modules = [module for title, module in sys.modules.items() if title.startswith("keras_mnbab.")]
    for holder in {owner, *(module for module in modules if vars(module).get(name) is real)}:
        monkeypatch.setattr(holder, name, lambda *arguments, **keywords: change(real(*arguments, **keywords)))


def test_every_case_is_decided_rightly_and_every_rung_takes_part(monkeypatch):
    reached, cases = set(), Counter()
    for rung, seam in RUNGS.items():
        tap(monkeypatch, *seam, lambda found, rung=rung: reached.add(rung) or found)
    for seed in QUICK:
        kind, detail = attempt(small.draw, seed, 120)
        assert kind in (Status.VERIFIED, Status.FALSIFIED, WITHHELD), f"seed {seed}: {detail}"
        cases.update(reached)
        reached.clear()
    assert min(cases[rung] for rung in RUNGS) >= 10, cases


def low_triangle(relaxation):
    top = relaxation.above[0]._replace(offset=0.999 * relaxation.above[0].offset)
    return relaxation._replace(above=(top, top))


def steep_box_cut(problem):
    return problem._replace(gain=1.01 * problem.gain)


def low_limits(rows):
    return np.c_[rows[:, :-1], rows[:, -1] - 0.001]


def overtightened(subproblems):
    return subproblems._replace(hi=subproblems.hi - 0.001 * (subproblems.hi - subproblems.lo))


def gap_at_splits(problem):
    return problem if problem.lo is None else problem._replace(lo=problem.lo + 0.001)


def overshrunk(box):
    return box[0] + 0.001 * np.maximum(box[1] - box[0], 0), box[1]


BUGS = {
    low_triangle: (relaxations, "relax"),
    steep_box_cut: (Statement, "problem"),
    low_limits: (hulls, "_with_limits"),
    overtightened: (Prover, "tightened"),
    gap_at_splits: (Statement, "problem"),
    overshrunk: (boxes, "_shrunk"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(monkeypatch, bug):
    """The blind cases are the sharpest, so they go first. A crash does not count."""
    tap(monkeypatch, *BUGS[bug], bug)
    outcomes = (attempt(small.draw, seed, 5) for seed in sorted(QUICK, key=lambda seed: small.side_of(seed) != "blind"))
    assert any(kind == FAILED and "Traceback" not in detail for kind, detail in outcomes)


def test_what_counts_as_a_fault():
    trial = small.draw(small.SIDES.index("fails"))
    right, (low, high) = trial.ask(timeout=120), trial.margin
    assert right.status == "falsified" and not list(faults(trial, right))
    wrong = {
        "wrongly verified": Result(Status.VERIFIED),
        "the margin is in": replace(right, lower_bound=high / 2),
        "], not [": replace(right, upper_bound=2 * low),
        "outside the region": replace(right, counterexample=np.nextafter(trial.query.upper, np.inf)),
        "does not replay": replace(right, counterexample=trial.query.start),
    }
    for words, result in wrong.items():
        assert words in "".join(faults(trial, result))


def test_the_command_names_the_seed_of_a_failure(monkeypatch, capsys, tmp_path):
    arguments = ["--cases", "2", "--seed", "1", "--instances", "1", "--data", str(tmp_path / "absent")]
    assert command.main([*arguments, "--timeout", "120"]) == 0
    assert "1 verified, 1 falsified, 0 unknown" in capsys.readouterr().out
    monkeypatch.setattr(Engine, "decide", lambda *_, timeout: Result(Status.VERIFIED))
    assert command.main(arguments) == 1
    assert "FAILED: python -m benchmarks.campaign --cases 1 --seed 2\n" in capsys.readouterr().out


def test_a_benchmark_network_keeps_a_known_input(shared, capsys):
    seed = large.SETS.index("acasxu")
    assert command.main(["--instances", "1", "--seed", str(seed), "--data", str(shared / "benchmarks")]) == 0
    assert f"1 {WITHHELD}" in capsys.readouterr().out
