"""Kinds of fault that users of verifiers have met in reading a model, through the public interface."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from architectures import randomise
from keras import layers

from keras_mnbab import Verifier
from keras_mnbab.cli import main

FORMATS = [".keras", ".h5", ".saved_model", ".onnx", ".tflite"]


def built(shape, *stack):
    model = randomise(keras.Sequential([keras.Input(shape), *stack]))
    x = np.random.default_rng(0).uniform(0, 1, shape).astype("float32")
    return model, x, np.asarray(model(x[None]))[0]


def classifier():
    return built((3, 2), layers.Flatten(), layers.Dense(8, "relu"), layers.Dropout(0.5), layers.Dense(3, "softmax"))


def saved(model, path):
    if path.suffix in (".keras", ".h5"):
        model.save(path)
    elif path.suffix == ".tflite":
        path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    else:
        model.export(str(path), "onnx" if path.suffix == ".onnx" else "tf_saved_model", verbose=False)
    return path


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_gives_the_same_verdicts(tmp_path, suffix):
    model, x, y = classifier()
    radius = Verifier(model).radius(x, y.argmax())
    assert 0 < radius.lower < radius.upper < 1.02 * radius.lower
    verifier = Verifier(saved(model, tmp_path / f"model{suffix}"))
    assert verifier.verify(x, y.argmax(), 0.99 * radius.lower).status == "verified"
    witness = verifier.verify(x, y.argmax(), 1.01 * radius.upper).counterexample
    assert np.argmax(model(witness[None])) != y.argmax()


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_bad_file_of_every_format_gets_one_line(tmp_path, capsys, suffix):
    model, x, _ = classifier()
    model.set_weights([np.nan * weight for weight in model.get_weights()])
    path = saved(model, tmp_path / f"model{suffix}")
    np.savez(data := tmp_path / "data.npz", x=[x], y=[0])

    def error():
        capsys.readouterr()
        assert main(["evaluate", str(path), str(data), "--epsilon", "0.1"]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    assert "NaN" in error()
    file = path / "saved_model.pb" if path.is_dir() else path
    for content in (file.read_bytes()[: file.stat().st_size // 2], b"", b"version 1\n", data.read_bytes()):
        file.write_bytes(content)
        assert path.name in error()


def convolution():
    return built((4, 5, 3), layers.Conv2D(2, 2, activation="relu"), layers.Flatten(), layers.Dense(3))


def strides_and_negative_scales():
    model, x, _ = built(
        (6, 5, 2),
        *(layers.Conv2D(3, 3, 2, "same"), layers.BatchNormalization(), layers.ReLU(), layers.BatchNormalization()),
        *(layers.MaxPooling2D(2, padding="same"), layers.DepthwiseConv2D((2, 3), 2, "same"), layers.Flatten()),
    )
    for layer in model.layers[1], model.layers[3]:
        layer.gamma.assign([-1.5, 0.5, -0.25])
    return model, x, np.asarray(model(x[None]))[0]


def gelu():
    return built((3,), layers.Dense(4, "gelu"), layers.Dense(2))


@pytest.mark.parametrize(
    ("build", "suffix"),
    [
        *itertools.product([convolution, strides_and_negative_scales], [".keras", ".saved_model", ".onnx"]),
        *itertools.product([gelu], [".keras", ".saved_model"]),  # Keras exports it to ONNX with an unknown operator.
    ],
)
def test_bounds_equal_the_model_at_a_point_and_contain_it_on_a_box(tmp_path, build, suffix):
    model, x, y = build()
    verifier = Verifier(saved(model, tmp_path / f"model{suffix}"))
    np.testing.assert_allclose(verifier.output_bounds(x, x), [y, y], atol=1e-5)
    low, high = verifier.output_bounds(x - 0.5, x + 0.5)
    outputs = np.asarray(model(x + np.random.default_rng(1).uniform(-1, 1, (200, *x.shape)).clip(-0.5, 0.5)))
    assert ((low - 1e-5 <= outputs) & (outputs <= high + 1e-5)).all()
