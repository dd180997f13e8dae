"""A first proof and a first counterexample. Run it with `python tutorials/first_proof.py`."""

from pathlib import Path

import keras
import numpy as np

from keras_mnbab import Verifier

# Start with a trained classifier of 8x8 handwritten digits, and an image that it has never seen.
folder = Path(__file__).resolve().parents[1] / "saved_models"
model = keras.saving.load_model(folder / "digits.keras")
data = np.load(folder / "digits.npz")
image, label = data["x"][0], data["y"][0]

# Testing can try a few noisy copies of the image. Verifying covers them all: here, every image whose pixels
# each differ from this one's by at most 0.05, and stay between 0 and 1.
verifier = Verifier(model)
proof = verifier.verify(image, label, epsilon=0.05, clip=(0, 1))
print(f"Is it always a {label} within 0.05? {proof.status}")

# The margin is the right digit's logit less the best other one. The proof is that it stays above zero.
print(f"The margin never falls below {proof.lower_bound:.2f}.")

# Allow larger changes, and the claim is false. The verifier then returns an image that shows it.
refutation = verifier.verify(image, label, epsilon=0.3, clip=(0, 1))
print(f"Is it always a {label} within 0.3? {refutation.status}")

# A counterexample needs no trust in the verifier: give it to the model.
mistake = np.argmax(model.predict(refutation.counterexample[None], verbose=0))
print(f"The model reads the second image as a {mistake}:")
for rows in zip(image[..., 0], refutation.counterexample[..., 0], strict=True):
    print(*("".join(" .:+#"[round(4 * pixel)] * 2 for pixel in row) for row in rows), sep="   |   ")

# Over a test set, the share of robust images lies between the verified and the adversarial accuracy.
# The two are equal once no image is left unknown.
print(verifier.evaluate(data["x"], data["y"], epsilon=0.05, clip=(0, 1)))
