"""What a GPU would run, run on the CPU: float64 on the device, and a tree whose pool stays there."""

import numpy as np
import pytest
from networks import above, engine_of, exact_minimum, model_of, random_layers

from keras_mnbab import Certificate
from keras_mnbab.backend import HOST, Budget, accelerator, arrays_of, choice, map_arrays
from keras_mnbab.backend.device import Device
from keras_mnbab.bounds import solver
from keras_mnbab.certificates.checker import check
from keras_mnbab.search import device_tree, device_wave, steps, tree
from keras_mnbab.search.branching import ActiveConstraintScore

GAP = 1e-4


class NumPyGpu(Device):
    """It pads as JAX does, but has nothing to compile."""

    is_cpu = False

    def rounded(self, size):
        return size + -size % 8

    def padded(self, sizes):
        return [size + 3 for size in sizes]


@pytest.fixture
def gpu(monkeypatch):
    device = NumPyGpu()
    monkeypatch.setattr(solver, "SMALL", 0)
    monkeypatch.setattr(solver, "device_for", lambda long_work: device)
    monkeypatch.setattr(solver, "_chunk", lambda *_: 16)
    return device


@pytest.fixture
def real_gpu(gpu, monkeypatch):
    """The installed back end, told that it is one."""
    monkeypatch.setattr(solver, "device_for", lambda long_work: accelerator())
    monkeypatch.setattr(accelerator(), "is_cpu", False)
    return accelerator()


def assert_agrees(seed, sizes, **options):
    """With the exact solver, and with the checker, which runs on the host. Returns the proof."""
    layers, proof = random_layers(seed, sizes), []
    engine, minimum = engine_of(layers, **options), exact_minimum(layers)
    holds, fails = (above(minimum + side * GAP, sizes[0], sizes[-1]) for side in (-1, 1))
    result = engine.decide(holds, 120, proof=proof)
    assert result.status == "verified" and 0 < result.lower_bound <= 1.05 * GAP
    assert check(engine.networks, Certificate("", (), (holds,), (tuple(proof),)), Budget()) == "verified"
    result = engine.decide(fails, 120)
    assert result.status == "falsified" and result.lower_bound <= -0.95 * GAP
    assert model_of(layers).run(result.counterexample[None]).max() <= minimum + GAP
    return proof


@pytest.mark.parametrize(("seed", "sizes"), [(0, (8, 14, 12, 1)), (2, (5, 6, 6, 2)), (3, (6, 8, 8, 1))])
@pytest.mark.parametrize("options", [{}, {"box_cuts": False, "tighten": False}, {"memory_limit": 2**21}], ids=str)
def test_a_pool_on_the_device(gpu, monkeypatch, seed, sizes, options):
    monkeypatch.setattr(tree.Tree, "_advance", None)
    assert any(isinstance(step, steps.Splitting) for step in assert_agrees(seed, sizes, **options))


def test_the_device_picks_the_splits_that_the_host_would(gpu, monkeypatch):
    land, agreed = device_tree.DeviceTree._land, []

    def comparing(self, slots, outcome, summary):
        wave = land(self, slots, outcome, summary)
        scores = ActiveConstraintScore()(self.prover, wave()) * self._matters
        picked = np.searchsorted(self.prover.solver.placement.places, summary.neuron[: scores.shape[1]])
        agreed.extend(scores[picked, np.arange(len(picked))] >= 0.999 * scores.max(0) - 1e-5)
        return wave

    monkeypatch.setattr(device_tree.DeviceTree, "_land", comparing)
    assert_agrees(0, (8, 14, 12, 1))
    assert len(agreed) > 100 and np.mean(agreed) > 0.99


def test_a_failed_allocation_means_narrower_waves(gpu, monkeypatch):
    failures = []

    def cramped(function, *records):
        if function is device_wave.advance and records[-1].shape[1] > 4:
            failures.append(function)
            raise MemoryError
        return function(gpu.xp, *records)

    monkeypatch.setattr(gpu, "run", cramped)
    assert_agrees(0, (8, 14, 12, 1))
    assert failures


def test_other_rules_keep_their_pool_on_the_host(gpu, monkeypatch):
    monkeypatch.setattr(device_tree.DeviceTree, "search", None)
    assert_agrees(3, (6, 8, 8, 1), branching="babsr")


def test_the_back_end_runs_it_with_operations_that_a_gpu_has(real_gpu, monkeypatch):
    monkeypatch.setattr(tree, "FIRST_SEPARATION", 4)
    assert_agrees(2, (5, 6, 6, 2))
    if type(real_gpu).__name__ == "TensorFlowDevice":
        assert without_gpu_kernels(real_gpu) == {("StringJoin",)}


def without_gpu_kernels(device):
    tf = pytest.importorskip("tensorflow")
    from tensorflow.python.framework.kernels import get_registered_kernels_for_op

    if not tf.test.is_built_with_cuda():
        pytest.skip("this TensorFlow has no GPU kernels")
    graphs = [traced.graph.as_graph_def() for traced in device._compiled.values()]
    nodes = [node for graph in graphs for node in graph.node]
    nodes += [node for graph in graphs for function in graph.library.function for node in function.node_def]
    used = {(node.op, *sorted((key, x.type) for key, x in node.attr.items() if x.type)) for node in nodes}
    used |= {("InplaceUpdate", ("T", dtype.as_datatype_enum)) for dtype in (tf.float32, tf.float64)}
    used.add(("StringJoin",))  # shows that the check can fail

    def runs(kernel, types):
        allowed = {rule.name: rule.allowed_values.list.type for rule in kernel.constraint}
        return kernel.device_type in ("GPU", "DEFAULT") and all(x in allowed.get(key, [x]) for key, x in types)

    return {op for op in used if not any(runs(k, op[1:]) for k in get_registered_kernels_for_op(op[0]).kernel)}


def test_jax_keeps_float64_and_the_user_s_settings(tmp_path, monkeypatch):
    jax = pytest.importorskip("jax")
    from keras_mnbab.backend.jax import JaxDevice

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    device, settings, record = JaxDevice(), dict(jax.config.values), (np.array([1 + 2.0**-40]), np.float32([2]))
    found = device.get(device.run(lambda xp, record: map_arrays(lambda x: xp.exp(0 * x) * x / 2, record), record))
    assert [(x.dtype, x[0]) for x in arrays_of(found)] == [(x.dtype, x[0] / 2) for x in record]
    assert jax.config.values == settings and jax.numpy.asarray(record[0]).dtype == "float32"
    assert list((tmp_path / "keras-mnbab").iterdir())
    assert device.padded([100, 60, 30]) is device.padded([100, 50, 35])


def test_a_long_tree_moves_to_the_compiled_path_and_its_proof_holds(monkeypatch):
    asked = []
    monkeypatch.setattr(solver, "SMALL", 0)
    monkeypatch.setattr(
        solver, "device_for", lambda long_work: asked.append(long_work) or (HOST, accelerator())[long_work]
    )
    monkeypatch.setattr(tree, "LONG_WORK", 2000)
    assert_agrees(3, (6, 8, 8, 1), tighten=False)
    assert not asked[0] and any(asked)


def test_a_search_in_bfloat16_proves_the_same(monkeypatch):
    pytest.importorskip("tensorflow")
    from keras_mnbab.backend.tensorflow import TensorFlowDevice

    device = TensorFlowDevice(bfloat16=True)
    monkeypatch.setattr(solver, "SMALL", 0)
    monkeypatch.setattr(solver, "device_for", lambda long_work: device)
    assert_agrees(3, (6, 8, 8, 1), tighten=False)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_cpu_leaves_numpy_only_for_long_work_in_bfloat16(monkeypatch, bfloat16):
    monkeypatch.setattr(accelerator(), "is_cpu", True)
    monkeypatch.setattr(choice, "_back_end", lambda: "tensorflow")
    monkeypatch.setattr(choice, "_has_quick_bfloat16", lambda: bfloat16)
    assert choice.device_for(long_work=False) is HOST
    assert choice.device_for(long_work=True) is (accelerator() if bfloat16 else HOST)
