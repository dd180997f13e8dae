from types import SimpleNamespace

import pytest

from benchmarks import compare, instances, measure, run, summary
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


@pytest.mark.parametrize(
    ("status", "wall", "own", "repeated"),
    [
        (Status.VERIFIED, 1, 1, True),
        (Status.VERIFIED, 20, 18, True),
        (Status.VERIFIED, 20, 19.9, False),
        (Status.UNKNOWN, 65, 60, False),
    ],
)
def test_only_short_calls_and_traced_ones_are_timed_again(data, monkeypatch, status, wall, own, repeated):
    ticks = iter([0, wall, 100, 130])
    monkeypatch.setattr(measure, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    monkeypatch.setattr(Verifier, "verify_vnnlib", lambda self, path, timeout: Result(status, seconds=own))
    (measured,) = measure.measure(instances.load("test", data)[:1], Records.read(data), 60, {})
    assert measured.run.seconds == (30 if repeated else wall)


def results(path, *rows):
    path.write_text("\n".join(["instance,verdict,seconds,subproblems", *rows]))
    return str(path)


def test_a_comparison_has_a_table_a_mean_our_losses_and_a_plot(tmp_path, capsys):
    ours = results(tmp_path / "a.csv", "a,unsat,1,0", "b,sat,2,0", "c,timeout,60,9", "d,unsat,3,0", "e,sat,0.05,0")
    peer = results(tmp_path / "b.csv", "a,unsat,8,0", "a,unsat,9,0", "b,sat,1,0", "c,unsat,5,0", "d,timeout,,")
    compare.main([ours, f"peer={peer}", "--plot", str(tmp_path / "plot.png")])
    assert capsys.readouterr().out.splitlines() == [
        "| Instance | keras-mnbab | peer | peer / ours |",
        "| --- | ---: | ---: | ---: |",
        "| `a` | 1.00 s | 8.00 s | 8.00x |",
        "| `b` | 2.00 s | 1.00 s | 0.50x |",
        "| `c` | timed out | 5.00 s |  |",
        "| `d` | 3.00 s | timed out |  |",
        "| `e` | 0.050 s | not run |  |",
        "",
        "peer: it decided 3 of 4, we 3; on the 2 both decided, its time over ours is 2.00x (geom. mean). "
        "We are slower on 2.",
        "",
        "- `c`: timed out against 5.00 s",
        "- `b`: 2.00 s against 1.00 s, 1.000 s slower",
    ]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("row", "message"), [("a,unsat", "without seconds"), ("b,sat,1,0", "shares no instance")])
def test_a_comparison_refuses_an_unusable_file(tmp_path, capsys, row, message):
    with pytest.raises(SystemExit):
        compare.main([results(tmp_path / "a.csv", "a,sat,1,0"), f"peer={results(tmp_path / 'b.csv', row)}"])
    assert message in capsys.readouterr().err
