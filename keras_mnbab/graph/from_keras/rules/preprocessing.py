"""Rescaling, normalisation by stored statistics, and the layers that do nothing at inference."""

from typing import Any

import keras
import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.from_keras.registry import layers, operations
from keras_mnbab.graph.from_keras.rules.axes import moved, tensors_in
from keras_mnbab.graph.from_keras.rules.products import biased
from keras_mnbab.graph.tensor import Tensor

ONLY_IN_TRAINING = (
    *("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D"),
    *("AugMix", "CutMix", "Equalization", "MixUp", "Mosaic", "RandAugment", "Solarization"),
    *("RandomBrightness", "RandomColorDegeneration", "RandomColorJitter", "RandomContrast", "RandomCrop"),
    *("RandomElasticTransform", "RandomErasing", "RandomFlip", "RandomGaussianBlur", "RandomGrayscale", "RandomHue"),
    *("RandomInvert", "RandomPerspective", "RandomPosterization", "RandomRotation", "RandomSaturation"),
    *("RandomSharpness", "RandomShear", "RandomTranslation", "RandomZoom"),
)

# The walk applies the `activation` of every layer that has one, which is all there is to `Activation`.
layers("Activation", "Identity", "ActivityRegularization", "MaxNumBoundingBoxes", *ONLY_IN_TRAINING)(lambda x: x)


@layers("Rescaling")
def _rescaling(x: Tensor, *, scale: Any, offset: Any) -> Tensor:
    factor = np.asarray(scale, np.float64)
    if factor.ndim and keras.config.image_data_format() == "channels_first":
        factor = factor.reshape(factor.shape + (1,) * (3 - factor.ndim))
    return x * factor + offset


@layers("Normalization")
def _normalization(x: Tensor, *, mean: np.ndarray, variance: np.ndarray, invert: bool) -> Tensor:
    deviation = np.maximum(np.sqrt(variance), keras.config.epsilon())
    return x * deviation + mean if invert else (x - mean) / deviation


@operations("batch_normalization")
def _batch_norm(
    x: Tensor, mean: Any, variance: Any, offset: Any = None, scale: Any = None, *, axis: int, epsilon: float
) -> Tensor:
    if any(tensors_in([mean, variance, scale])):
        raise UnsupportedModelError("Its statistics depend on the input. Use stored ones, as BatchNormalization does.")
    factor = (1 if scale is None else scale) / np.sqrt(np.add(variance, epsilon))
    return moved(biased((moved(x, axis, -1) - mean) * factor, offset), -1, axis)


@layers("BatchNormalization")
def _batch_norm_layer(
    x: Tensor, *, moving_mean: Any, moving_variance: Any, beta: Any, gamma: Any, axis: int, epsilon: float
) -> Tensor:
    return _batch_norm(x, moving_mean, moving_variance, beta, gamma, axis=axis, epsilon=epsilon)


@operations("image.rgb_to_grayscale")
def _grayscale(images: Tensor, *, data_format: str) -> Tensor:
    axis = -1 if data_format == "channels_last" else -3
    if images.shape[axis] == 1:
        return images
    return moved(moved(images, axis, -1) @ np.array([[0.2989], [0.587], [0.114]]), -1, axis)
