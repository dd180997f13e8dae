import pytest

from benchmarks import instances, run, summary
from benchmarks.records import Expected, Records, Run
from keras_mnbab import Result, Status, Verifier


@pytest.fixture
def data(shared):
    return shared / "benchmarks"


def test_image_lists():
    assert instances.image_list("0-2,12") == [0, 1, 2, 12]


def test_the_summary_splits_by_basis_and_compares_only_what_both_decided():
    bases = {"a": "deeppoly", "b": "paper log", "c": "paper log"}
    peer = {"a": Run("unsat", 2, 0), "b": Run("unsat", 32, 9), "c": Run("unsat", 1, 9)}
    records = Records({name: Expected("unsat", basis, 1) for name, basis in bases.items()}, {"peer": peer}, {})
    ours = {"a": Run("unsat", 1, 0), "b": Run("unsat", 4, 3), "c": Run("timeout", 60, 7)}
    assert list(summary.summarise("set", ours, records)) == [
        "set: 2 verified, 0 falsified, 1 timed out, 0 otherwise unknown, of 3",
        "  all: 2 decided, median 4.00 s, slowest 60.00 s",
        "  the 1 that DeepPoly alone proves: 1 decided, median 1.00 s, slowest 1.00 s",
        "  the 2 that the paper proves by branching: 1 decided, median 32.00 s, slowest 60.00 s",
        "  peer: it decided 3 of 3, we 2; on the 2 both decided, its time over ours is 4.00x (geom. mean)",
    ]


def test_every_instance_has_a_record(data):
    names = {instance.name for name in instances.SETS for instance in instances.load(name, data)}
    assert names == set(Records.read(data).expected)


def test_results_are_printed_and_appended(data, tmp_path, capsys):
    command = ["test", "--data", str(data), "--only", "nano", "--output", str(tmp_path / "runs.csv")]
    assert (run.main(command), run.main(command)) == (0, 0)
    assert "test: 1 verified, 0 falsified" in capsys.readouterr().out
    assert [row["verdict"] for row in instances.read_csv(tmp_path / "runs.csv")] == ["unsat", "unsat"]


def test_a_contradiction_fails_the_run(data, monkeypatch, capsys):
    monkeypatch.setattr(Verifier, "verify_vnnlib", lambda self, path, timeout: Result(Status.FALSIFIED))
    assert run.main(["test", "--data", str(data), "--only", "nano"]) == 1
    assert "CONTRADICTED: test/test_nano/test_nano" in capsys.readouterr().out
