"""Keras models as sources: structure, custom code, refusals, versions and files."""

import json
import random

import h5py
import keras
import numpy as np
import pytest
from architectures import randomise
from keras import layers, ops

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_keras import open_keras

X = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")


def wired(function, shape=(4,), dtype="float32"):
    x = keras.Input(shape, dtype=dtype)
    return randomise(keras.Model(x, function(x)))


def read(model):
    source = open_keras(model)
    return source.read(list(source.input_shapes.values()))


class Residual(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.dropout = layers.Dense(4, "relu"), layers.Dropout(0.5)

    def call(self, x, training=None):
        return x + self.dropout(self.dense(ops.reshape(x, (ops.shape(x)[0], -1))), training=training)


def test_a_subclassed_model_is_read_and_left_untouched():
    model = Residual()
    expected = model(X)

    def state():
        nodes = [(len(layer._inbound_nodes), len(layer._outbound_nodes)) for layer in model.layers]
        return nodes, [variable.numpy().tolist() for variable in model.variables], random.getstate()

    before, result = state(), read(model)
    np.testing.assert_allclose(result.graph(X), expected, atol=1e-5)
    np.testing.assert_allclose(result.run(X), expected, atol=1e-5)
    assert state() == before


def test_dicts_keep_their_names():
    b, a = keras.Input((1,), name="b"), keras.Input((3,), name="a")
    result = read(keras.Model({"b": b, "a": a}, {"sum": a + b, "negated": -b}))
    assert result.inputs.structure == "dict"
    outputs = result.outputs.pack(result.outputs.split(result.graph(X)))
    np.testing.assert_allclose(outputs["sum"], X[:, :3] + X[:, 3:], atol=1e-6)


def test_an_open_height_takes_any_size():
    model = wired(layers.Conv2D(2, 3, 2, "same"), (None, 5, 1))
    source = open_keras(model)
    assert list(source.input_shapes.values()) == [(None, 5, 1)]
    for height in (3, 4):
        x = np.linspace(-1, 1, height * 5)[None]
        expected = np.reshape(model(x.reshape(1, height, 5, 1)), (1, -1))
        np.testing.assert_allclose(source.read([(height, 5, 1)]).graph(x), expected, atol=1e-5)


def test_padding_never_wins_a_max_pool():
    assert (read(wired(layers.MaxPooling2D(3, 2, "same"), (4, 4, 1))).graph(-np.ones((1, 16))) == -1).all()


def test_the_version_follows_lora_weights():
    dense = layers.Dense(2, lora_rank=1)
    source = open_keras(wired(dense))
    before = source.version()
    source.read([(4,)]).run(X)
    assert source.version() == before
    dense.lora_kernel_b.assign_add(np.ones((1, 2)))
    assert source.version() != before
    result = source.read([(4,)])
    np.testing.assert_allclose([result.graph(X), result.run(X)], [dense(X)] * 2, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: layers.ReLU(threshold=1.0, name="gate")(x), "'gate'.*threshold"),
        (lambda x: layers.BatchNormalization()(x, training=True), "training=True"),
        (lambda x: x - ops.mean(x), "mixes the samples"),
        (lambda x: ops.cast(x, "int32"), "int32"),
        (lambda x: ops.cast(x, "float8_e4m3fn"), "float8"),
        (lambda x: 1 / x, "divides by a value"),
        (lambda x: layers.Lambda(ops.sin, name="wave")(x), r"'wave/sin.*\(Sin\)"),
        (lambda x: layers.Lambda(lambda x: x + random.random())(x), "random"),
    ],
)
def test_refusals_name_the_cause(function, message):
    with pytest.raises(UnsupportedModelError, match=message):
        read(wired(function))


def test_a_model_that_keras_cannot_run_gets_one_line():
    def only_symbolic(x):
        assert isinstance(x, keras.KerasTensor)
        return -x

    with pytest.raises(ValueError, match=r"\AKeras cannot run the model[^\n\x1b]*\Z"):
        read(wired(layers.Lambda(only_symbolic, output_shape=(4,)))).run(X)


def test_a_quantised_layer_is_refused():
    model = wired(layers.Dense(2))
    model.quantize("int8")
    with pytest.raises(UnsupportedModelError, match="quantised"):
        read(model)


def test_integer_inputs_must_become_floats_first():
    assert read(wired(layers.Rescaling(0.5), dtype="uint8")).graph(np.full((1, 4), 200.0)).max() == 100
    with pytest.raises(UnsupportedModelError, match="uint8"):
        read(wired(lambda x: x + x, dtype="uint8"))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_file_reads_back_unless_truncated(tmp_path, suffix):
    model, path = wired(layers.Dense(3, "softmax")), tmp_path / f"model{suffix}"
    model.save(path)
    np.testing.assert_allclose(read(path).graph(X), model(X), atol=1e-6)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"\ACannot read [^\n]*\Z"):
        read(path)


def test_a_folder_is_not_taken_for_an_archive(tmp_path):
    wired(layers.Dense(2)).save(tmp_path / "model", zipped=False)
    with pytest.raises(ValueError, match="is a directory"):
        read((tmp_path / "model").rename(tmp_path / "model.keras"))


def test_keras2_operators_are_translated(tmp_path):
    start = {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 4]}, "inbound_nodes": []}
    scale = {"class_name": "TFOpLambda", "config": {"name": "y", "function": "math.multiply"}}
    parts = [{**start, "name": "x"}, {**scale, "name": "y", "inbound_nodes": [["x", 0, 0, {"y": 2.0, "name": None}]]}]
    config = {"name": "old", "layers": parts, "input_layers": [["x", 0, 0]], "output_layers": [["y", 0, 0]]}
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file.attrs.update(
            keras_version="2.15.0", model_config=json.dumps({"class_name": "Functional", "config": config})
        )
        file.create_group("model_weights").attrs["layer_names"] = []
    np.testing.assert_allclose(read(tmp_path / "old.h5").graph(X), 2 * X)
