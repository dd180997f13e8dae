import io
import json
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from keras_mnbab import Result, Status, __version__, load_report
from keras_mnbab.backend import lanes
from keras_mnbab.cli import build_parser, data, main
from keras_mnbab.cli.common import search_options
from keras_mnbab.cli.workers import local_pool, memory_share
from keras_mnbab.search.engine import Engine
from keras_mnbab.search.options import Options

# The brighter of two channels, each of 1x3 pixels, wins.
BRIGHTER = """<ir_version: 8, opset_import: ["" : 13]>
brighter (float[1,2,1,3] x) => (float[1,2] y) { mean = GlobalAveragePool(x) y = Flatten(mean) }"""
PIXELS = np.uint8([[[[255, 0]] * 3], [[[130, 125]] * 3], [[[0, 255]] * 3]])
EVALUATE = "evaluate model.onnx data.npz --epsilon 8/255 --clip 0 1"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(BRIGHTER), "model.onnx")
    np.savez("data.npz", x=np.moveaxis(PIXELS, -1, 1) / 255, y=[0, 0, 0])
    np.savez("raw.npz", images=PIXELS, digits=[0, 0, 0])


@pytest.fixture
def run(capfd):
    def run(command):
        try:
            code = main(command.split())
        except SystemExit as stop:
            code = stop.code
        return code, *capfd.readouterr()

    return run


def write_property(unsafe):
    declared = [f"(declare-const {name} Real)" for name in [*(f"X_{i}" for i in range(6)), "Y_0", "Y_1"]]
    bounds = [f"(assert (and (>= X_{i} 0.1) (<= X_{i} 0.3)))" for i in range(6)]
    Path("p.vnnlib").write_text("\n".join([*declared, *bounds, f"(assert {unsafe})"]))


def test_evaluate_shows_progress_and_a_summary_and_writes_json(run):
    code, out, err = run(f"{EVALUATE} --output out.json")
    assert code == 0
    assert "3/3" in err
    assert re.match(
        r"3 samples in .* s: 1 verified, 2 falsified, 0 unknown\naccuracy +66.7%\nverified accuracy +33", out
    )
    header, *records = map(json.loads, Path("out.json").read_text().splitlines())
    assert (header["samples"], header["epsilon"], header["clip"]) == (3, 8 / 255, [0, 1])
    rows = {record["index"]: record for record in records}
    assert [rows[index]["status"] for index in range(3)] == ["verified", "falsified", "falsified"]
    assert np.shape(rows[1]["counterexample"]) == (2, 1, 3)
    assert run(f"{EVALUATE} --output out.json")[:2] == (0, out)
    assert "another epsilon" in run(f"{EVALUATE} --output out.json --epsilon 0.1")[2]


def test_local_workers_divide_the_cores():
    with local_pool(os.cpu_count()) as pool:
        assert pool.submit(lanes).result() == 1


def test_local_workers_agree_with_one_process(run):
    code, out, err = run(f"{EVALUATE} --workers 2 --memory-limit 2G --budget 600 --quiet")
    assert (code, err) == (0, "")
    assert "1 verified, 2 falsified" in out
    assert memory_share(2**31, 2) == 2**30


def test_each_error_names_the_flag_that_mends_the_data(run):
    command = "evaluate model.onnx raw.npz --epsilon 8/255 --quiet"
    for flags in ("--inputs images --labels digits", "--divide-by 255", "--channels-last"):
        code, _, err = run(command)
        assert code == 2
        assert flags.split()[0] in err
        command += f" {flags}"
    code, out, err = run(command)
    assert (code, err) == (0, "")
    assert "1 verified, 2 falsified" in out


def test_a_radius_for_each_feature_comes_from_a_file(run):
    np.save("radii.npy", [[[0.01, 0, 0]], [[0, 0, 0.01]]])
    assert "2 verified, 0 falsified" in run("evaluate model.onnx data.npz --epsilon radii.npy --limit 2")[1]


def test_every_search_option_is_a_flag():
    def options(flags):
        return Options(**search_options(build_parser().parse_args(f"{EVALUATE} {flags}".split())))

    assert options("") == Options()
    flags = "--no-attack --no-box-cuts --no-tighten --no-multi-neuron --cost-adjusted --branching babsr --seed 3"
    switches = dict.fromkeys(["attack", "box_cuts", "tighten", "multi_neuron"], False)
    assert options(flags) == Options(**switches, cost_adjusted=True, branching="babsr", seed=3)
    assert options("--no-rebound --memory-limit 1.5GiB") == Options(rebound=False, memory_limit=3 * 2**29)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("", "COMMAND"),
        (f"{EVALUATE} --epsilon 1/0", "such as 0.01"),
        (f"{EVALUATE} --epsilon -1", "0 or more"),
        (f"{EVALUATE} --epsilon -1/255", "0 or more"),
        (f"{EVALUATE} --clip 1 -1e-3", "must not exceed"),
        (f"{EVALUATE} --clip 0 0.5", "within `clip`"),
        (f"{EVALUATE} --limit 0", "above 0"),
        (f"{EVALUATE} --budget -1", "`budget`"),
        (f"{EVALUATE} --memory-limit lots", "such as 4G"),
        (f"{EVALUATE} --workers 0", "above 0"),
        (f"{EVALUATE} --divide-by 0", "above 0"),
        (f"{EVALUATE} --inputs x x", "one array for each"),
        (f"{EVALUATE} --output data.npz", "overwrite"),
        (f"{EVALUATE} --output raw.npz", "named like an input"),
        (f"{EVALUATE} --output nowhere/out.json", "No such file"),
        (f"{EVALUATE} --output .", "directory"),
        (f"{EVALUATE} --output {os.devnull}", "regular file"),
        (f"{EVALUATE} --output p.txt", "not a results file"),
        (EVALUATE.replace("data.npz", "absent.npz"), "absent.npz: No such file"),
        (EVALUATE.replace("data.npz", "model.onnx"), "not a whole .npz"),
        (EVALUATE.replace("data.npz", "cut.npz"), "not a whole .npz"),
        (EVALUATE.replace("model.onnx", "absent.onnx"), "absent.onnx"),
        (EVALUATE.replace("model.onnx", "raw.npz"), "raw.npz"),
        ("verify model.onnx --network model.onnx", "model.onnx"),
        ("verify p.vnnlib --network model.onnx --network model.onnx", "one network"),
        ("verify p.vnnlib --network model.onnx --output p.vnnlib", "overwrite"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(run, tmp_path, command, words):
    write_property("(>= Y_0 1)")
    Path("cut.npz").write_bytes(Path("data.npz").read_bytes()[:200])
    Path("p.txt").write_text("notes")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, out, err = run(command)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert words in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x": np.full((2, 2, 1, 3), np.nan)}, "finite"),
        ({"x": np.full((2, 2, 1, 3), 1e300)}, "input dtype"),
        ({"x": np.zeros((2, 2, 1, 3), complex)}, "array of numbers"),
        ({"x": np.zeros((2, 6))}, "shape (2, 1, 3)"),
        ({"x": [], "y": []}, "empty"),
        ({"y": [2, 1]}, "from 0 to 1"),
        ({"y": ["cat", "dog"]}, "array of numbers"),
        ({"y": [0, 0, 0]}, "same number of samples"),
    ],
)
def test_bad_data_is_named(run, change, words):
    np.savez("data.npz", **{"x": np.zeros((2, 2, 1, 3)), "y": [0, 0], **change})
    code, out, err = run(f"{EVALUATE} --limit 1")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert words in err


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_data_file_damaged_anywhere_is_read_or_refused_by_name(save):
    save(whole := io.BytesIO(), np.zeros(2))
    read = data.read_array if save is np.save else partial(data.read_arrays, keys=["arr_0"])
    for place, byte in enumerate(whole := whole.getvalue()):
        for rest in (b"", bytes([byte ^ 1]) + whole[place + 1 :]):
            Path("damaged").write_bytes(whole[:place] + rest)
            try:
                read(Path("damaged"))
            except ValueError as error:
                assert str(error).startswith("damaged ")
            else:
                assert rest


def test_negative_numbers_are_not_taken_for_flags():
    for text, value in [("-inf", -np.inf), ("-1e3", -1000), ("-1/2", -0.5), ("-.5", -0.5)]:
        assert build_parser().parse_args(f"{EVALUATE} --clip {text} 1".split()).clip == [value, 1]


def test_an_unsupported_model_has_its_own_exit_code(run):
    onnx.save(
        onnx.parser.parse_model(BRIGHTER.replace("mean = ", "s = Sin(x) mean = ").replace("Pool(x)", "Pool(s)")),
        "model.onnx",
    )
    code, _, err = run(EVALUATE)
    assert code == 3
    assert "Sin" in err


def test_ctrl_c_saves_the_finished_samples(run, monkeypatch):
    def decide_all(self, queries, timeout, cheap):
        if len(list(queries)) > 1:
            raise KeyboardInterrupt
        yield Result(Status.FALSIFIED)

    monkeypatch.setattr(Engine, "decide_all", decide_all)
    code, out, _ = run(f"{EVALUATE} --json out.json")
    assert (code, out[:14]) == (130, "1 of 3 samples")
    assert load_report("out.json").indices == (2,)


def test_an_answer_survives_an_output_folder_that_vanishes(run, monkeypatch, tmp_path):
    def decide(self, query, timeout, spent, proof):
        Path("folder").rmdir()
        return Result(Status.VERIFIED)

    write_property("(>= Y_0 1)")
    Path("folder").mkdir()
    monkeypatch.setattr(Engine, "decide", decide)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    code, _, err = run("verify p.vnnlib --network model.onnx --output folder/answer.txt")
    assert (code, Path(err.split()[-1]).read_text()) == (2, "unsat\n")


def test_an_unexpected_failure_shows_no_traceback(run, monkeypatch):
    def decide_all(self, queries, timeout, cheap):
        raise MemoryError("two\nlines")

    monkeypatch.setattr(Engine, "decide_all", decide_all)
    assert run(f"{EVALUATE} --quiet") == (1, "", "keras-mnbab: failed: MemoryError: two lines\n")


def test_verify_answers_as_the_competition_expects(run):
    write_property("(>= Y_0 0.31)")
    assert run("verify p.vnnlib --network model.onnx") == (0, "unsat\n", "")
    write_property("(>= Y_0 0.2999)")
    code, out, _ = run("verify p.vnnlib --network model.onnx --output answer.txt")
    assert (code, out[:10], Path("answer.txt").read_text()) == (0, "sat\n((X_0 ", out)
    *x, y0, _ = map(float, re.findall(r"\([XY]_\d (.*?)\)", out))
    assert len(x) == 6
    assert 0.1 <= min(x) <= max(x) <= 0.3
    assert 0.2999 <= y0 == pytest.approx(np.mean(x[:3]))


def test_verify_answers_as_the_standard_defines(run):
    Path("p.vnnlib").write_text(
        "(vnnlib-version <2.0>)(declare-network f (declare-input X real [1,2,1,3]) (declare-output Y real [1,2]))"
        + "".join(f"(assert (== X[0,{c},0,{w}] {c}.0))" for c in range(2) for w in range(3))
        + "(assert (> Y[0,1] Y[0,0]))"
    )
    expected = "sat\nX real [1,2,1,3]\n" + "0.0\n" * 3 + "1.0\n" * 3 + "Y real [1,2]\n0.0\n1.0\n"
    assert run("verify p.vnnlib --network f=model.onnx --timeout 10") == (0, expected, "")
    assert "declares the network 'f'" in run("verify p.vnnlib --network g=model.onnx")[2]


def test_name_version_and_capabilities(run):
    assert run("--name") == (0, "keras-mnbab\n", "")
    assert run("--version") == (0, f"{__version__}\n", "")
    assert run("supports --onnx-element-types") == (0, "real\n", "")
    assert {"Conv", "Gemm", "Relu"} <= set(run("supports --onnx-operators")[1].split())
    oldest, newest = map(int, run("supports --onnx-opset-versions")[1].split())
    assert oldest < 13 < newest


def python(repository, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=repository, capture_output=True, text=True, check=True)


def test_help_imports_nothing_heavy(repository):
    done = python(repository, "-X", "importtime", "-m", "keras_mnbab", "evaluate", "--help")
    assert "--epsilon" in done.stdout
    assert not re.search(r"\| +(numpy|scipy|onnx|keras|tensorflow)$", done.stderr, re.MULTILINE)


def test_a_fresh_process_shows_no_library_noise(repository, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    command = "-m keras_mnbab verify saved_models/digits.vnnlib --network saved_models/digits.keras"
    done = python(repository, *command.split())
    assert (done.stdout, done.stderr) == ("unsat\n", "")
