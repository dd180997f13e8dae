"""What a call may take and must keep: its time, its seed, its finished results and its memory."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import keras
import numpy as np
import pytest
from networks import random_layers

from keras_mnbab import Interrupted, Verifier, load_report
from keras_mnbab.backend import accelerator
from keras_mnbab.backend.device import Ops
from keras_mnbab.bounds import hulls, solver
from keras_mnbab.search.branching import RULES

# Layer sizes, and a radius.
WIDE = (100, 500, 500, 500, 3), 0.04  # Sample 1 is far too hard to decide.
FEW_INPUTS = (5, 50, 50, 50, 50, 3), 0.5  # Sample 1 needs its inputs split.
BRANCHING = (16, 24, 24, 3), 0.3  # Sample 4 needs its neurons split, and the attack breaks the rest.
SHALLOW = (12, 20, 20, 3), 0.2  # Sample 0 needs optimised bounds.


def problem(sizes, epsilon):
    """A classifier, and the arguments of `evaluate` for six samples."""
    stack = [keras.layers.Dense(size, "relu") for size in sizes[1:-1]]
    model = keras.Sequential([keras.Input(sizes[:1]), *stack, keras.layers.Dense(sizes[-1])])
    model.set_weights([array for layer in random_layers(0, sizes) for array in layer])
    x = np.random.default_rng(0).normal(size=(6, sizes[0]))
    return model, x, np.argmax(model(x), axis=1), epsilon


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only with work: with each call, and with each multiply-add of the bound routine."""
    clock, matmul = SimpleNamespace(now=0.0), Ops.matmul

    def tick(*_):
        clock.now += 2e-6

    def multiply(self, a, b, transposed=False):
        clock.now += 1e-10 * a.size * b.shape[-1]
        return matmul(self, a, b, transposed)

    monkeypatch.setattr("keras_mnbab.backend.clock.time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(Ops, "matmul", multiply)
    monkeypatch.setattr(solver, "SMALL", np.inf)
    sys.setprofile(tick)
    yield clock
    sys.setprofile(None)


@pytest.mark.parametrize(("case", "timeouts", "slack"), [(WIDE, [0.1, 1], 0.5), (FEW_INPUTS, [0.001, 0.03], 0.05)])
def test_a_timeout_holds_wherever_it_falls(clock, case, timeouts, slack):
    model, x, y, epsilon = problem(*case)
    verifier = Verifier(model)
    for timeout in timeouts:
        start = clock.now
        assert verifier.verify(x[1], y[1], epsilon, timeout=timeout).reason == "timed out"
        assert timeout <= clock.now - start < timeout + slack


def test_a_timeout_holds_in_a_slow_constraint_step(clock, monkeypatch):
    calls = []

    def slow(floors):
        calls.append(floors)
        clock.now += 100
        return hulls.wrap(floors)

    monkeypatch.setitem(hulls.HULLS, "wrap", slow)
    model, x, y, epsilon = problem(*BRANCHING)
    result = Verifier(model).verify(x[4], y[4], epsilon, timeout=250)
    assert (result.reason, len(calls)) == ("timed out", 3)


def outcomes(results):
    return [(result.status, result.counterexample, result.subproblems) for result in results]


@pytest.mark.parametrize("case", [BRANCHING, FEW_INPUTS])
def test_the_same_seed_gives_the_same_answers(case):
    model, *data = problem(*case)
    verifier = Verifier(model, seed=7)
    first = verifier.evaluate(*data).results
    assert {result.status for result in first} == {"verified", "falsified"}
    assert max(result.subproblems for result in first) > 1
    np.testing.assert_equal(outcomes(verifier.evaluate(*data).results), outcomes(first))
    with ThreadPoolExecutor(2) as threads:
        again = Verifier(model, seed=7).evaluate(*data, executor=threads).results
    np.testing.assert_equal(outcomes(again), outcomes(first))


@pytest.fixture
def ctrl_c():
    """Presses Ctrl-C. The handler is set because a process started in the background ignores the signal."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda *_, **__: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, handler)


def test_ctrl_c_in_a_search_keeps_the_finished_samples_and_a_working_verifier(ctrl_c, tmp_path):
    splits = []

    def branching(*arguments):
        splits.append(arguments)
        return ctrl_c() if len(splits) == 1 else RULES["acs"](*arguments)

    model, *data = problem(*BRANCHING)
    verifier, output = Verifier(model, branching=branching), tmp_path / "results.jsonl"
    with pytest.raises(Interrupted) as stop:
        verifier.evaluate(*data, output=output)
    assert (len(splits), stop.value.report.indices) == (1, (0, 1, 2, 3, 5))
    assert load_report(output).counts["falsified"] == 5
    assert verifier.evaluate(*data, output=output).results[4].status == "verified"


def test_ctrl_c_stops_every_other_call_with_no_report(ctrl_c, monkeypatch):
    model, x, y, epsilon = problem(*BRANCHING)
    verifier = Verifier(model)
    monkeypatch.setattr(solver.Solver, "solve", ctrl_c)
    for call in (
        lambda: verifier.verify(x[4], y[4], epsilon),
        lambda: verifier.radius(x[4], y[4]),
        lambda: verifier.accuracy_curve(x, y, [epsilon]),
        lambda: verifier.output_bounds(x[4] - epsilon, x[4] + epsilon),
    ):
        with pytest.raises(KeyboardInterrupt) as stop:
            call()
        assert stop.type is KeyboardInterrupt


@pytest.mark.parametrize("workers", [[], ["--workers", "1"]])
def test_ctrl_c_ends_a_command_that_has_no_time_limit(ctrl_c, repository, tmp_path, workers):
    model, x, y, _ = problem(*WIDE)
    model.export(str(tmp_path / "model.onnx"), "onnx", verbose=False)
    np.savez(tmp_path / "data.npz", x=x[[1, 1]], y=[(y[1] + 1) % 3, y[1]])
    output = tmp_path / "results.jsonl"
    arguments = tmp_path / "model.onnx", tmp_path / "data.npz", "--epsilon=0.045", "--timeout=inf", "--output", output
    command = [sys.executable, "-m", "keras_mnbab", "evaluate", *arguments, "--quiet", *workers]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=repository, start_new_session=True, **pipes) as process:
        try:
            while process.poll() is None and not (output.exists() and output.read_text().count("\n") > 2):
                time.sleep(0.05)
            os.killpg(process.pid, signal.SIGINT)
            out, err = process.communicate()
        finally:
            process.kill()
    assert (process.returncode, out[:14], err) == (130, "1 of 2 samples", "keras-mnbab: interrupted\n")
    assert load_report(output).results[0].status == "falsified"


def held():
    """The objects and bytes that are live. Those of NumPy's arrays count."""
    gc.collect()
    sys._clear_type_cache()  # It is bounded, but slow to fill with the names that SciPy looks up.
    return np.array([len(gc.get_objects()), tracemalloc.get_traced_memory()[0]])


def growth(renewed, calls):
    """What so many calls add to `held`."""
    model, x, y, epsilon = problem(*SHALLOW)
    kept, bias = Verifier(model), model.weights[-1]

    def repeat(count):
        for _ in range(count):
            if renewed == "weights":
                bias.assign_add([1e-4] * 3)
            verifier = Verifier(model) if renewed == "verifier" else kept
            assert verifier.verify(x[0], y[0], epsilon).status == "verified"

    repeat(2)
    tracemalloc.start()
    try:
        repeat(5)
        before = held()
        repeat(calls)
        return held() - before
    finally:
        tracemalloc.stop()


def compiled_growth(renewed, calls):
    with mock.patch.multiple(solver, SMALL=0, device_for=lambda long_work: accelerator()):
        return growth(renewed, calls)


@pytest.fixture(scope="module")
def fresh_process():
    """Other tests leave TensorFlow's tables large, and reallocating one would count as growth."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("measure", [growth, compiled_growth])
@pytest.mark.parametrize("renewed", ["nothing", "weights", "verifier"])
def test_memory_stays_flat(fresh_process, renewed, measure):
    calls = 30
    objects, size = fresh_process.submit(measure, renewed, calls).result()
    assert objects < calls / 2
    assert size < 300 * calls


def test_memory_stays_flat_over_a_thousand_calls():
    model, x, y, _ = problem(*SHALLOW)
    verifier = Verifier(model)
    verifier.verify(x[0], y[0], 0.01)
    before = held()
    assert all(verifier.verify(x[0], y[0], 0.01 + call * 1e-6).status == "verified" for call in range(1000))
    assert (held() - before)[0] < 100
