"""Rebuilds everything in this folder from a fixed seed: `python saved_models/build.py`, with the `[tutorials]` extra.

Both data sets ship with scikit-learn. README.md, beside this file, credits them.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_diabetes, load_digits

Data = tuple[np.ndarray, np.ndarray]

SAVED_IMAGES = 100
PROPERTY_EPSILON = 1 / 32
TRAINING_EPSILON = 0.1
ATTACK_STEPS = 5


def split(x: np.ndarray, y: np.ndarray, held_out: int) -> tuple[Data, Data]:
    """Training data, then held-out data."""
    order = np.random.default_rng(0).permutation(len(y))
    x, y = x[order].astype("float32"), y[order]
    return (x[held_out:], y[held_out:]), (x[:held_out], y[:held_out])


def digit_data() -> tuple[Data, Data]:
    digits = load_digits()
    return split(digits.images[..., None] / 16, digits.target, held_out=300)


class AdversariallyTrained(keras.Sequential):
    """Learns from the worst images that a few gradient steps find within `TRAINING_EPSILON` of each batch."""

    def train_step(self, data: tuple[tf.Tensor, tf.Tensor]) -> dict[str, tf.Tensor]:
        x, y = data
        lower, upper, worst = tf.maximum(x - TRAINING_EPSILON, 0), tf.minimum(x + TRAINING_EPSILON, 1), x
        for _ in range(ATTACK_STEPS):
            with tf.GradientTape() as tape:
                tape.watch(worst)
                loss = keras.losses.sparse_categorical_crossentropy(y, self(worst))
            step = 2 * TRAINING_EPSILON / ATTACK_STEPS * tf.sign(tape.gradient(loss, worst))
            worst = tf.clip_by_value(worst + step, lower, upper)
        return super().train_step((worst, y))


def classifier(kind: type[keras.Sequential] = keras.Sequential) -> keras.Model:
    """An untrained digit classifier, compiled."""
    model = kind(
        [
            keras.Input((8, 8, 1), name="image"),
            keras.layers.Conv2D(8, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(32, activation="relu"),
            keras.layers.Dense(10, activation="softmax"),
        ],
        name="digits",
    )
    optimizer = keras.optimizers.AdamW(3e-3, weight_decay=0.1)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def robustness_property(image: np.ndarray, label: int) -> str:
    """In VNN-LIB, which states what must not happen: near `image`, another digit is as likely as `label`."""
    lines = [f"; Is every image within {PROPERTY_EPSILON} of the first in digits.npz read as a {label}?"]
    lines += [f"(declare-const X_{index} Real)" for index in range(image.size)]
    lines += [f"(declare-const Y_{digit} Real)" for digit in range(10)]
    for index, pixel in enumerate(image.ravel().tolist()):
        lines += [f"(assert (>= X_{index} {max(pixel - PROPERTY_EPSILON, 0.0)}))"]
        lines += [f"(assert (<= X_{index} {min(pixel + PROPERTY_EPSILON, 1.0)}))"]
    rivals = " ".join(f"(and (>= Y_{digit} Y_{label}))" for digit in range(10) if digit != label)
    return "\n".join([*lines, f"(assert (or {rivals}))", ""])


def save(trained: keras.Model, path: Path) -> None:
    """As `.keras` and as a SavedModel, without the optimizer or any custom class."""
    model = keras.Sequential([keras.Input(trained.input_shape[1:], name="x"), *trained.layers], name=path.name)
    model.save(path.with_suffix(".keras"))
    model.export(path, verbose=False)


def build_digits(folder: Path) -> None:
    training, (x, y) = digit_data()
    for name, kind in (("digits", keras.Sequential), ("digits_robust", AdversariallyTrained)):
        keras.utils.set_random_seed(0)
        model = classifier(kind)
        model.fit(*training, epochs=40, verbose=0)
        print(f"{name}: held-out accuracy {model.evaluate(x, y, verbose=0)[1]:.1%}")
        save(model, folder / name)
    np.savez_compressed(folder / "digits.npz", x=x[:SAVED_IMAGES], y=y[:SAVED_IMAGES])
    (folder / "digits.vnnlib").write_text(robustness_property(x[0], y[0]), encoding="utf-8")


def build_diabetes(folder: Path) -> None:
    patients = load_diabetes(scaled=False)
    (x, y), held_out = split(patients.data, patients.target, held_out=88)
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((10,)),
            keras.layers.Normalization(mean=x.mean(0), variance=x.var(0)),
            keras.layers.Dense(16, activation="relu"),
            keras.layers.Dense(16, activation="relu"),
            keras.layers.Dense(1),
            keras.layers.Rescaling(float(y.std()), float(y.mean())),
        ]
    )
    model.compile(keras.optimizers.AdamW(3e-3, weight_decay=1.0), "mse", metrics=["mae"])
    model.fit(x, y, epochs=40, verbose=0)
    print(f"diabetes: held-out mean absolute error {model.evaluate(*held_out, verbose=0)[1]:.1f}")
    save(model, folder / "diabetes")
    np.savez_compressed(folder / "diabetes.npz", x=held_out[0], y=held_out[1], features=patients.feature_names)


if __name__ == "__main__":
    tf.config.experimental.enable_op_determinism()
    destination = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    build_digits(destination)
    build_diabetes(destination)
