"""Why a built-in layer or operation cannot be verified, and what to do instead."""

import keras

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_keras.registry import is_built_in
from keras_mnbab.graph.from_keras.rules.preprocessing import ONLY_IN_TRAINING

REFUSED = {
    ("RNN", "Bidirectional", "StackedRNNCells", "SimpleRNNCell", "GRUCell", "LSTMCell"): (
        "It is recurrent. Use Conv1D or Dense layers over the sequence instead."
    ),
    ("Attention", "MultiHeadAttention", "GroupedQueryAttention"): (
        "It is an attention layer. Verify the part of the model after it, or use convolutions instead."
    ),
    ("LayerNormalization", "GroupNormalization", "RMSNormalization", "UnitNormalization"): (
        "It divides by a statistic of its own input. Use BatchNormalization, whose statistics are stored."
    ),
    (
        *("Embedding", "CategoryEncoding", "Discretization", "Hashing", "HashedCrossing"),
        *("IntegerLookup", "StringLookup", "TextVectorization"),
    ): "It works on discrete values. Verify the part of the model after it, on a box around its output.",
    ("AutoContrast", "ContrastLimitedAdaptiveHistogramEqualization", "MelSpectrogram", "STFTSpectrogram"): (
        "It is non-linear preprocessing. Apply it to the data, and verify the part of the model after it."
    ),
    ("Masking",): "Its mask jumps as the input changes. Remove it, and verify sequences without padding.",
    ("TernaryDense",): "It is quantised. Copy its effective kernel into a Dense layer.",
    ("JaxLayer", "TFSMLayer", "TorchModuleWrapper"): (
        "It wraps another framework's model. Verify that model as a SavedModel or an ONNX file."
    ),
}
"""Reasons by the names of classes in `keras.layers`. Each covers the subclasses too."""

_JUMPS = "It is not continuous. Use `keras.ops.maximum`, `minimum`, `clip` or `relu`, or leave it out of the model."
_JUMPING = {
    *("Argmax", "Argmin", "Argsort", "TopK", "OneHot", "Round", "Floor", "Ceil", "Trunc", "Sign", "Mod", "FloorDivide"),
    *("Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual", "Heaviside", "HardShrink"),
}


def check_layer(layer: keras.Layer, training: bool) -> None:
    """Refuses a layer for its kind, or for the mode that it runs in."""
    for names, reason in REFUSED.items():
        if isinstance(layer, tuple(getattr(keras.layers, name) for name in names)):
            raise UnsupportedModelError(reason)
    if layer.quantization_mode is not None:
        raise UnsupportedModelError(f"It is quantised to {layer.quantization_mode}. Verify the float model instead.")
    if not type(layer).__call__.__module__.startswith("keras."):
        raise UnsupportedModelError("It overrides `__call__`. Move that code into `call`.")
    if training and is_built_in(layer) and _differs_in_training(layer):
        raise UnsupportedModelError(
            "It runs with training=True, so its output is random or depends on the batch. "
            "Call the model's layers without that argument."
        )


def unknown(operation: keras.Operation) -> UnsupportedModelError:
    """The error for a built-in layer or operation that has no rule."""
    if type(operation).__name__ in _JUMPING:
        return UnsupportedModelError(_JUMPS)
    return UnsupportedModelError(
        "It is not affine, piecewise linear or a supported activation. "
        "Rebuild it from the operations in docs/models.md, or verify the part of the model without it."
    )


def _differs_in_training(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.layers.BatchNormalization):
        return layer.trainable
    return type(layer).__name__ in (*ONLY_IN_TRAINING, "SpectralNormalization")
