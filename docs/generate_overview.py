"""Draws the README's picture from the saved models: `python docs/generate_overview.py`, with the `[plot]` extra."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from keras_mnbab import Verifier, plots

DOCS = Path(__file__).resolve().parent
MODELS = DOCS.parent / "saved_models"


def main() -> None:
    data = np.load(MODELS / "digits.npz")
    x, y = data["x"], data["y"]
    plain, robust = Verifier(MODELS / "digits.keras"), Verifier(MODELS / "digits_robust.keras")
    figure = plt.figure(figsize=(12, 2.5), layout="constrained")
    images, curves = figure.subfigures(1, 2, wspace=0.04)

    found = plain.radius(x[0], y[0], clip=(0, 1)).counterexample
    axes = plots.counterexample(x[0], found, axes=images.subplots(1, 3))
    for ax, image in zip(axes, (x[0], found), strict=False):
        ax.set_xlabel(f"read as {plain.predict(image).argmax()}")

    left, right = curves.subplots(1, 2, sharey=True)
    for verifier, ax, title in ((plain, left, "plain training"), (robust, right, "adversarial training")):
        curve = verifier.accuracy_curve(x, y, np.linspace(0, 0.2, 9), clip=(0, 1))
        plots.accuracy_curve(curve, ax).set_title(title)
        ax.label_outer()
    right.get_legend().remove()
    figure.savefig(DOCS / "overview.png", dpi=110)


if __name__ == "__main__":
    main()
