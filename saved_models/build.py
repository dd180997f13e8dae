"""Rebuilds the example model, images and property: `python saved_models/build.py`, with the `[dev]` extra.

The data is the 8x8 digits that scikit-learn ships: the test part of "Optical Recognition of Handwritten Digits",
by E. Alpaydin and C. Kaynak (1998), from the UCI Machine Learning Repository.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

FOLDER = Path(__file__).parent
HELD_OUT = 300
SAVED_IMAGES = 20
EPSILON = 1 / 32


def classifier() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((8, 8, 1), name="image"),
            keras.layers.Conv2D(8, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(32, activation="relu"),
            keras.layers.Dense(10, activation="softmax"),
        ],
        name="digits",
    )


def robustness_property(image: np.ndarray, label: int) -> str:
    """In VNN-LIB, which states what must not happen: near `image`, another digit is as likely as `label`."""
    lines = [f"; Is every image within {EPSILON} of the first in digits.npz read as a {label}?"]
    lines += [f"(declare-const X_{index} Real)" for index in range(image.size)]
    lines += [f"(declare-const Y_{digit} Real)" for digit in range(10)]
    for index, pixel in enumerate(image.ravel().tolist()):
        lines += [f"(assert (>= X_{index} {max(pixel - EPSILON, 0.0)}))"]
        lines += [f"(assert (<= X_{index} {min(pixel + EPSILON, 1.0)}))"]
    rivals = " ".join(f"(and (>= Y_{digit} Y_{label}))" for digit in range(10) if digit != label)
    return "\n".join([*lines, f"(assert (or {rivals}))", ""])


def main() -> None:
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    x, y = (digits.images[order, ..., None] / 16).astype("float32"), digits.target[order]

    model = classifier()
    model.compile(
        keras.optimizers.AdamW(3e-3, weight_decay=0.1), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(x[HELD_OUT:], y[HELD_OUT:], epochs=40, verbose=0)
    print(f"Held-out accuracy: {model.evaluate(x[:HELD_OUT], y[:HELD_OUT], verbose=0)[1]:.1%}")

    without_optimizer = classifier()
    without_optimizer.set_weights(model.get_weights())
    without_optimizer.save(FOLDER / "digits.keras")
    np.savez_compressed(FOLDER / "digits.npz", x=x[:SAVED_IMAGES], y=y[:SAVED_IMAGES])
    (FOLDER / "digits.vnnlib").write_text(robustness_property(x[0], y[0]), encoding="utf-8")


if __name__ == "__main__":
    main()
