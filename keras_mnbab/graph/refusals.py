"""The wording that the readers share: why a family of operations is refused, and what a library complained of."""

import re

UNSUPPORTED = "Replace it with affine, piecewise-linear or supported smooth operations, or cut the model before it."
QUANTISED = "Quantised models are not supported. Verify the float model that it was made from."

_REASONS = {
    "random|bernoulli|multinomial|truncatednormal|^rng": (
        "It is random at inference. Export the model without its augmentation, noise or always-on dropout."
    ),
    "lstm|^gru|rnn|^loop$|^scan$|while$|^tensorlist": (
        "Recurrence and loops are not supported. Use a feed-forward model, such as a 1-D convolution."
    ),
    "attention": "Attention is not supported. Verify the part of the model that follows it.",
    "quant|^qlinear|integer$": QUANTISED,
    "^xlacallmodule$": "It is an opaque program exported from JAX. Pass the Keras model or its .keras file instead.",
}


def one_line(error: Exception) -> str:
    """The start of a library's message, without its line breaks and terminal colours."""
    return " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:300]


def known_reason(operation: str) -> str | None:
    """The advice for an operation of a family that is never supported."""
    name = operation.replace("_", "").lower()
    return next((reason for pattern, reason in _REASONS.items() if re.search(pattern, name)), None)
