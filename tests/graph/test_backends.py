"""What differs between Keras's back ends, and what an install without TensorFlow says."""

import subprocess
import sys
from importlib.util import find_spec

import keras
import numpy as np
import pytest
from architectures import randomise
from keras import layers

from keras_mnbab import VerificationCallback, Verifier
from keras_mnbab.graph.sources import load, open_source

X = np.random.default_rng(0).uniform(-1, 1, (16, 2)).astype("float32")
Y = (X[:, 0] > 0).astype(int)

on_jax = pytest.mark.skipif(keras.backend.backend() != "jax", reason="Keras is not on JAX")
without_tensorflow = pytest.mark.skipif(bool(find_spec("tensorflow")), reason="TensorFlow is installed")


def classifier():
    keras.utils.set_random_seed(0)
    model = randomise(keras.Sequential([keras.Input((2,)), layers.Dense(8, "relu"), layers.Dense(2, "softmax")]))
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
    return model


def fit(model, callback, epochs=1):
    return model.fit(X, Y, batch_size=8, epochs=epochs, verbose=0, callbacks=[callback]).history


def after_each_batch(action):
    return keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: action())


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_the_precision_is_that_of_the_real_arithmetic():
    model = keras.Sequential([keras.Input((2,), dtype="float64"), layers.Dense(2, dtype="float64")])
    read, x = load(open_source(model)), X.astype("float64") / 3
    assert read.precision == np.finfo(np.asarray(model(x)).dtype).eps
    np.testing.assert_allclose(read.run(x), read.graph(x), rtol=0, atol=8 * read.precision)


def test_the_callback_verifies_the_trained_weights():
    model = classifier()
    logged = fit(model, VerificationCallback(X, Y, epsilon=0.1), epochs=5)["val_verified_accuracy"]
    assert logged[0] < logged[-1] == Verifier(model).evaluate(X, Y, 0.1).verified_accuracy


def test_weights_are_current_in_the_middle_of_an_epoch():
    model, seen = classifier(), []
    verifier = Verifier(model)
    fit(model, after_each_batch(lambda: seen.append(verifier.predict(X[0]))))
    assert not np.allclose(seen[0], seen[-1])
    np.testing.assert_allclose(seen[-1], model(X[:1])[0], rtol=1e-5)


@on_jax
def test_a_part_of_a_model_in_training_is_not_read_without_its_weights():
    model = classifier()
    verifier = Verifier(keras.Model(model.inputs[0], model.layers[0].output))
    with pytest.raises(ValueError, match="held by a running `fit`"):
        fit(model, after_each_batch(lambda: verifier.predict(X[0])))


@on_jax
def test_replays_override_a_low_precision_and_leave_it_set():
    import jax

    seen = []

    def note(x):
        seen.append(jax.config.jax_default_matmul_precision)
        return x

    model = keras.Sequential([keras.Input((2,)), layers.Lambda(note, output_shape=(2,))])
    with jax.default_matmul_precision("bfloat16"):
        load(open_source(model))
        assert (seen[-1], jax.config.jax_default_matmul_precision) == ("highest", "bfloat16")


@without_tensorflow
def test_tensorflows_formats_say_what_to_install(repository, tmp_path):
    (tmp_path / "model.tflite").touch()
    for path in (repository / "saved_models" / "digits", tmp_path / "model.tflite"):
        with pytest.raises(ValueError, match=r"\A.*pip install tensorflow tf2onnx.*\Z"):
            Verifier(path)


@without_tensorflow
def test_a_keras_file_says_how_to_choose_jax(repository, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    command = "-m keras_mnbab verify saved_models/digits.vnnlib --network saved_models/digits.keras"
    done = subprocess.run([sys.executable, *command.split()], cwd=repository, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "KERAS_BACKEND=jax" in line
