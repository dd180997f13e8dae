import json
import math
import multiprocessing
import re
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import keras
import numpy as np
import onnx
import onnx.parser
import pytest
import tensorflow as tf

from keras_mnbab import Interrupted, Result, Status, Verifier, load_report
from keras_mnbab.cli import main
from keras_mnbab.evaluation import dispatch, journal, worker
from keras_mnbab.evaluation.parcel import Parcel
from keras_mnbab.search.engine import Engine

# With a radius of 0.1: robust, fragile, misclassified, robust.
X = np.array([[1, 0, 0], [0.5, 0.4, 0], [1, 0, 0], [0, 0, 1]])
Y = np.array([0, 0, 1, 2])
EXPECTED = ["verified", "falsified", "falsified", "verified"]


def identity(scale=1):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, use_bias=False)])
    model.set_weights([scale * np.eye(3)])
    return model


def statuses(report):
    return [result.status for result in report.results]


@pytest.fixture(scope="module")
def largest():
    return Verifier(identity())


@pytest.fixture
def output(tmp_path):
    return tmp_path / "results.jsonl"


@pytest.fixture
def hard(monkeypatch):
    """An engine in simulated time, whose cheap rungs decide nothing. A search takes `needs[sample]` seconds."""
    state = SimpleNamespace(now=0.0, calls=[], needs=[1, 1, 1, 1], bounds=[(-9, 9), (-5, 2), (-1, 9), (-3, 9)])

    def decide_all(self, queries, timeout, cheap):
        for query in queries:
            yield Result(Status.UNKNOWN, None, *state.bounds[int(query.start[0]) - 1], reason="timed out")

    def decide(self, query, timeout, spent):
        sample = int(query.start[0]) - 1
        state.calls.append((sample, timeout))
        if state.needs[sample] is None:
            raise KeyboardInterrupt
        state.now += (seconds := min(timeout, state.needs[sample]))
        if seconds < state.needs[sample]:
            return Result(Status.UNKNOWN, seconds=seconds, subproblems=3, reason="timed out")
        return Result(Status.VERIFIED, lower_bound=1, seconds=seconds, history=((seconds, 1, math.inf),))

    monkeypatch.setattr(Engine, "decide_all", decide_all)
    monkeypatch.setattr(Engine, "decide", decide)
    clock = SimpleNamespace(time=lambda: state.now, perf_counter=lambda: state.now)
    for module in ("backend.clock", "evaluation.tasks", "evaluation.schedule"):
        monkeypatch.setattr(f"keras_mnbab.{module}.time", clock)
    state.data = np.outer([1, 2, 3, 4], [1, 0, 0]), [0] * 4, 0.1
    return state


@pytest.mark.parametrize("batch", [None, 1, 3])
@pytest.mark.parametrize("y", [Y, np.eye(3)[Y]])
def test_a_data_set_may_be_batched_or_not(largest, batch, y):
    data = tf.data.Dataset.from_tensor_slices((X, y))
    assert statuses(largest.evaluate(data.batch(batch) if batch else data, epsilon=0.1)) == EXPECTED


def test_several_inputs_come_from_a_data_set_and_back_from_a_file(output):
    a, b = keras.Input((3,), name="a"), keras.Input((3,), name="b")
    data = tf.data.Dataset.from_tensor_slices(({"a": X, "b": 0 * X}, Y))
    report = Verifier(keras.Model({"a": a, "b": b}, a + b)).evaluate(data, epsilon=0.06, output=output)
    assert statuses(report) == EXPECTED
    np.testing.assert_equal(load_report(output).results[1].counterexample, report.results[1].counterexample)


def test_bad_data_sets_and_settings_are_named(largest):
    pairs = tf.data.Dataset.from_tensor_slices((X, Y))
    for arguments, words in [
        ({"x": X}, "must hold the labels"),
        ({"x": pairs, "y": Y}, "its own labels"),
        ({"x": pairs.repeat()}, "never ends"),
        ({"x": pairs.take(0)}, "empty"),
        ({"x": pairs.map(lambda x, y: x)}, "(x, y) pairs"),
        ({"x": pairs, "epsilon": None}, "`epsilon` must be a number"),
        ({"x": pairs, "budget": -1}, "`budget` must be"),
        ({"x": pairs, "executor": 4}, "`executor` must be"),
    ]:
        with pytest.raises(ValueError, match=re.escape(words)):
            largest.evaluate(**{"epsilon": 0.1, **arguments})


def test_an_empty_budget_still_falsifies_misclassified_samples(largest):
    assert statuses(largest.evaluate(X, Y, 0.1, budget=0)) == ["unknown", "unknown", "falsified", "unknown"]


def test_a_budget_goes_first_to_the_samples_nearest_a_decision(largest, hard):
    hard.needs = [100] * 4
    report = largest.evaluate(*hard.data, budget=10)
    assert [sample for sample, _ in hard.calls[:4]] == [2, 1, 3, 0]
    assert hard.now == pytest.approx(10)
    assert [(result.lower_bound, result.upper_bound) for result in report.results] == hard.bounds


def test_a_hard_sample_leaves_time_for_the_others_and_then_gets_the_rest(largest, hard):
    hard.needs = [0.1, 0.1, 45, 0.1]
    hard.data = np.concatenate([hard.data[0], [[1, 0, 0]] * 12]), [0] * 16, 0.1
    report = largest.evaluate(*hard.data, budget=100)
    assert [timeout for sample, timeout in hard.calls if sample == 2] == pytest.approx([25, 60])
    assert (report.verified_accuracy, report.results[2].subproblems) == (1, 3)
    assert report.results[2].history[-1] == pytest.approx((70, 1, 9))


def test_an_interrupted_run_keeps_its_results_and_resumes(largest, hard, output):
    hard.needs[3] = None
    with pytest.raises(Interrupted) as stop:
        largest.evaluate(*hard.data, output=output)
    assert (stop.value.report.indices, stop.value.report.verified_accuracy) == ((1, 2), 1)
    hard.needs[3], hard.calls = 1, []
    assert largest.evaluate(*hard.data, output=output).verified_accuracy == 1
    assert [sample for sample, _ in hard.calls] == [3, 0]


def test_a_sample_that_timed_out_is_searched_again_only_with_more_time(largest, hard, output):
    hard.needs[0] = 7
    for timeout, searches in [(5, 4), (5, 4), (math.inf, 5)]:
        report = largest.evaluate(*hard.data, timeout=timeout, output=output)
        assert len(hard.calls) == searches
    assert report.verified_accuracy == load_report(output).verified_accuracy == 1


def test_a_file_gives_back_every_field(largest, output):
    report = largest.evaluate(X, Y, 0.1, output=output)
    saved = output.read_bytes()
    for again in (load_report(output), Verifier(identity()).evaluate(np.array(X), np.eye(3)[Y], 0.1, output=output)):
        assert (again.correct, again.results[1].counterexample.dtype) == (report.correct, np.float32)
        np.testing.assert_equal(list(map(vars, again.results)), list(map(vars, report.results)))
    assert output.read_bytes() == saved


def test_a_file_resumes_wherever_it_was_cut(largest, output):
    largest.evaluate(X, Y, 0.1, output=output)
    whole = output.read_bytes()
    ends = [match.end() for match in re.finditer(b"\n", whole)]
    for size in [0, 5, *(end - short for end in ends for short in (0, 1, 20))]:
        output.write_bytes(whole[:size])
        assert statuses(largest.evaluate(X, Y, 0.1, output=output)) == EXPECTED
        assert output.read_bytes().startswith(whole[: whole.rfind(b"\n", 0, size) + 1])
        assert len(list(map(json.loads, output.read_text().splitlines()))) == len(ends)


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("status", "\0\0\0"),
        ("status", "[" * 100_000),
        ("index", "-1"),
        ("index", "4"),
        ("correct", "null"),
        ("seconds", "null"),
        ("lower_bound", '"low"'),
        ("counterexample", "[1]"),
    ],
    ids=lambda text: repr(text[:14]),
)
def test_a_damaged_record_is_verified_again(largest, output, key, damage):
    largest.evaluate(X, Y, 0.1, output=output)
    *whole, last = output.read_text().splitlines(keepends=True)
    output.write_text("".join(whole) + re.sub(f'(?<="{key}": )[^,]+', damage, last))
    with pytest.warns(UserWarning, match="left out: 1"):
        assert load_report(output).indices == (0, 1, 2)
    assert statuses(largest.evaluate(X, Y, 0.1, output=output)) == EXPECTED


def test_files_may_be_joined_only_for_the_same_question(largest, output, tmp_path):
    largest.evaluate(X, Y, 0.1, output=output)
    largest.evaluate(X, Y, 0.01, output=tmp_path / "other")
    own, other = output.read_bytes(), (tmp_path / "other").read_bytes()
    output.write_bytes(own + own.replace(b"\n", b"\r\n"))
    assert statuses(load_report(output)) == EXPECTED
    for first in (own, own[:-9]):
        output.write_bytes(first + other)
        with pytest.raises(ValueError, match="two questions"):
            largest.evaluate(X, Y, 0.1, output=output)


def test_a_file_in_version_1_opens(output):
    output.write_text(
        '{"format": "keras-mnbab results", "version": 1, "samples": 5, "digests": {}, "structure": "array", '
        '"inputs": [{"name": "x", "shape": [2], "dtype": "float32"}]}\n'
        '{"index": 3, "correct": true, "allowed": null, "status": "falsified", "counterexample": [0.5, 1], '
        '"lower_bound": null, "upper_bound": -1.0, "subproblems": 2, "seconds": 0.1, "reason": "", "history": []}\n'
    )
    report = load_report(output)
    assert (report.indices, report.correct, statuses(report)) == ((3,), (True,), ["falsified"])
    assert (report.results[0].lower_bound, report.results[0].counterexample.tolist()) == (-math.inf, [0.5, 1])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"scale": 1.000001}, "another model."),
        ({"x": X + 1e-9}, "another data set."),
        ({"y": Y[::-1]}, "another data set."),
        ({"epsilon": [0.1, 0.1, 0.2]}, "another epsilon."),
        ({"clip": (0, None)}, "another clip."),
    ],
)
def test_a_file_from_another_question_is_refused(largest, output, change, words):
    largest.evaluate(X, Y, 0.1, output=output)
    output.write_bytes(before := output.read_bytes()[:-9])
    arguments = {"x": X, "y": Y, "epsilon": 0.1, **change}
    with pytest.raises(ValueError, match=re.escape(words)):
        Verifier(identity(arguments.pop("scale", 1))).evaluate(**arguments, output=output)
    assert output.read_bytes() == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("notes", "not a results file"),
        ('{"format": 1}\n', "not a results file"),
        ('{"format": "keras-mnbab results", "version": 2}\n', "version 2"),
        ('{"format": "keras-mnbab results", "vers\n', "damaged"),
    ],
)
def test_a_foreign_file_is_left_alone(largest, output, text, words):
    output.write_text(text)
    with pytest.raises(ValueError, match=words):
        largest.evaluate(X, Y, 0.1, output=output)
    assert output.read_text() == text


def test_threads_share_the_callers_model(largest, monkeypatch):
    monkeypatch.delattr(Parcel, "__init__")
    with ThreadPoolExecutor(2) as threads:
        assert statuses(largest.evaluate(X, Y, 0.1, executor=threads)) == EXPECTED


class TakingTurns(Executor):
    """Three workers with memories of their own, which get tasks in strict rotation."""

    def __init__(self, monkeypatch):
        self.monkeypatch, self.turn, self.models = monkeypatch, 0, [{}, {}, {}]

    def submit(self, function):
        self.turn = (self.turn + 1) % 3
        with self.monkeypatch.context() as patch:
            patch.setattr(worker, "_engines", self.models[self.turn])
            patch.setattr(worker, "PROCESS", str(self.turn))
            (future := Future()).set_result(function())
        return future


def test_each_worker_loads_the_model_once(largest, hard, monkeypatch):
    opened, original = [], Parcel.open
    monkeypatch.setattr(Parcel, "open", lambda self: opened.append(self) or original(self))
    monkeypatch.setattr(dispatch, "WINDOW", 4)
    x, executor = np.tile(hard.data[0], (10, 1)), TakingTurns(monkeypatch)
    for _ in range(2):
        assert largest.evaluate(x, [0] * 40, 0.1, executor=executor).verified_accuracy == 1
    assert (len(hard.calls), len(opened)) == (80, 3)


def test_every_kind_of_model_reaches_a_worker(tmp_path, monkeypatch):
    identity().export(tmp_path / "exported", verbose=False)
    proto = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 13]> g (float[1,3] x) => (float[1,3] y) { y = MatMul(x, w) }'
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(3, dtype=np.float32), "w"))
    onnx.save(proto, tmp_path / "external.onnx", save_as_external_data=True, size_threshold=0)
    module = tf.Module()
    module.__call__ = tf.function(tf.nn.relu, input_signature=[tf.TensorSpec([None, 3])])
    for model in (tmp_path / "exported", tmp_path / "external.onnx", module):
        assert statuses(Verifier(model).evaluate(X, Y, 0.1, executor=TakingTurns(monkeypatch))) == EXPECTED


def test_a_worker_refuses_a_model_whose_file_has_changed(tmp_path, monkeypatch):
    identity().save(tmp_path / "model.keras")
    verifier = Verifier(tmp_path / "model.keras")
    identity(2).save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="differs from the original"):
        verifier.evaluate(X, Y, 0.1, executor=TakingTurns(monkeypatch))


def test_a_live_model_with_a_custom_layer_reaches_a_spawned_process():
    class Doubled(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    model = keras.Sequential([keras.Input((3,)), Doubled(), identity()])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert statuses(Verifier(model).evaluate(X, Y, 0.1, executor=pool)) == EXPECTED


def test_a_forked_worker_is_refused(largest, monkeypatch):
    monkeypatch.setattr(worker, "_PID", -1)
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="spawn"):
        largest.evaluate(X, Y, 0.1, executor=pool)


def test_a_cluster_agrees_with_a_local_run_even_if_a_worker_is_killed(repository, output, monkeypatch, capsys):
    distributed, psutil = pytest.importorskip("distributed"), pytest.importorskip("psutil")
    model, data = (repository / "saved_models" / name for name in ("digits.keras", "digits.npz"))
    x, y = (np.load(data)[key][:20] for key in "xy")
    verifier = Verifier(keras.saving.load_model(model))
    local = statuses(verifier.evaluate(x, y, 0.06, (0, 1)))
    assert set(local) == {"verified", "falsified"}

    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    server = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, scheduler_kwargs=server, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        command = f"evaluate {model} {data} --epsilon 0.06 --clip 0 1 --limit 20 --output {output} --scheduler"
        assert main([*command.split(), cluster.scheduler_address]) == 0, capsys.readouterr().err
        assert statuses(load_report(output)) == local
        output.unlink()

        victims, append = [psutil.Process(cluster.workers[0].pid)], journal.append

        def kill_then_append(*arguments):
            while victims:
                victims.pop().kill()
            append(*arguments)

        monkeypatch.setattr(journal, "append", kill_then_append)
        monkeypatch.setattr("keras_mnbab.search.engine.BATCH", 1)
        report = verifier.evaluate(x, y, 0.06, (0, 1), output=output, executor=client.get_executor())
    assert (statuses(report), victims) == (local, [])
