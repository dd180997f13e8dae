"""Each rule of the Keras reader, against the layer's or operation's own output."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
from architectures import random_model, randomise
from hypothesis import example, given, settings, strategies
from keras import layers, ops

from keras_mnbab.graph.from_keras import open_keras, registry
from keras_mnbab.graph.from_keras.rules.preprocessing import ONLY_IN_TRAINING

IMAGE, ROWS = (5, 6, 2), (4, 6)
FIRST = {"data_format": "channels_first"}
M = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")


def assert_agrees(model):
    source = open_keras(model)
    read = source.read(list(source.input_shapes.values()))
    x = np.random.default_rng(0).normal(0, 2, (2, read.inputs.size)).astype("float32")
    np.testing.assert_allclose(read.graph(x), read.run(x), rtol=1e-4, atol=1e-4)


def assert_branches_agree(shape, branches):
    x = keras.Input(shape)
    assert_agrees(randomise(keras.Model(x, keras.tree.flatten([branch(x) for branch in branches]))))


def unary(names, **options):
    return [lambda x, name=name: getattr(ops, name)(x, **options) for name in names.split()]


CASES = {
    "activations": (ROWS, lambda: [layers.Activation(name) for name in registry.activations]),
    "activation operations": (ROWS, lambda: unary(" ".join(registry.activations.keys() & registry.operations.keys()))),
    "activation settings": (ROWS, lambda: [
        layers.ReLU(1.5, 0.2), layers.LeakyReLU(1.5), layers.PReLU(shared_axes=[1]), layers.ELU(0.3),
        layers.Softmax(1), layers.Softmax([1, 2]), layers.Dense(2, layers.LeakyReLU()), layers.Dense(2, ops.abs),
        lambda x: ops.celu(x, 2), lambda x: ops.squareplus(x, 2), lambda x: ops.threshold(x, 1.0, 1.0),
    ]),
    "elementwise": (ROWS, lambda: [
        *unary("abs negative square exp exp2 expm1 sinh cosh deg2rad copy stop_gradient zeros_like ones_like"),
        lambda x: (2 - x) / 3 * x[:, :1], lambda x: x**3, lambda x: 2.0**x, lambda x: ops.logaddexp(x, 1 - x),
        lambda x: ops.where(M[:, 0] > 0, x, 2.0), lambda x: layers.Multiply()([x, x[:, 0]]),
    ]),
    "reductions": (ROWS, lambda: [
        *unary("sum mean max amin var ptp median logsumexp cumsum diff sort flip average", axis=1),
        *unary("norm", ord=1, axis=2), *unary("moments", axes=[1, 2]),
    ]),
    "quantile": (ROWS, lambda: unary("quantile", q=0.3, axis=2)),
    "products": (ROWS, lambda: [
        layers.EinsumDense("abc,cde->abde", (4, 2, 3), bias_axes="de"), layers.TimeDistributed(layers.Dense(2, "relu")),
        layers.SpectralNormalization(layers.Dense(2)), lambda x: layers.Dot(2)([x, x + 1]), lambda x: x @ M,
        lambda x: ops.dot(x, M), lambda x: ops.tensordot(x, M, 1), lambda x: ops.einsum("...i,ij->...j", x, M),
        lambda x: ops.trace(x, 0, 1, 2), lambda x: ops.inner(x, M[:, 0]),
    ]),
    "movement": (ROWS, lambda: [
        layers.Permute((2, 1)), layers.Cropping1D((1, 0)), layers.UpSampling1D(), layers.Reshape((-1, 3)),
        *unary("tril"), *unary("unstack", axis=1), *unary("split", indices_or_sections=2, axis=2),
        *unary("roll", shift=1, axis=2), lambda x: ops.take(x, [3, 0], 1), lambda x: ops.stack([x, -x], 1),
        lambda x: ops.pad(x, [(0, 0), (1, 2), (0, 1)], "reflect"), lambda x: x[:, ::-2, None],
    ]),
    "images": (IMAGE, lambda: [
        layers.Resizing(7, 3), layers.Resizing(4, 8, "bicubic", pad_to_aspect_ratio=True, fill_value=1.0),
        layers.CenterCrop(3, 3), layers.CenterCrop(7, 7), layers.UpSampling2D(),
        layers.Normalization(mean=1, variance=3),
        layers.UpSampling2D(interpolation="bilinear", **FIRST), layers.AdaptiveAveragePooling2D((3, 4)),
        layers.AdaptiveMaxPooling2D((3, 4)), lambda x: ops.image.extract_patches(x, 2), ops.image.sobel_edges,
    ]),
    "rarer arithmetic": (ROWS, lambda: [
        *unary("rad2deg fabs nan_to_num real"), *unary("nansum nanmean nanmax nanmin nanvar nancumsum", axis=2),
        *unary("max", axis=1, initial=1.0), *unary("norm", ord=-np.inf, axis=1), *unary("diff", n=2, axis=2),
        lambda x: ops.divide_no_nan(x, M[:, 0] * (M[:, 1] > 0)), lambda x: ops.logaddexp2(x, -x),
        lambda x: ops.average(x, 2, np.abs(M[:, 0])), lambda x: ops.fmax(M[:, 0], x), lambda x: ops.full_like(x, 2.0),
        lambda x: ops.batch_normalization(x, M[:, 0], M[:, 1] ** 2, 2, M[:, 2]), lambda x: ops.trapezoid(x, dx=0.5),
        lambda x: ops.matmul(x, ops.swapaxes(x, 1, 2)), lambda x: ops.matmul(M[:4].T, x), lambda x: ops.rfft(x),
    ]),
    "rarer images": (IMAGE, lambda: [
        lambda x: ops.image.gaussian_blur(x), lambda x: ops.image.rgb_to_grayscale(ops.take(x, [0, 1, 0], 3)),
        lambda x: ops.image.pad_images(x, 1, 0, 2, 1), lambda x: ops.image.crop_images(x, 1, 0, 2, 1),
        lambda x: ops.rot90(x, 1, (1, 2)), lambda x: ops.append(x, -x, 2), lambda x: ops.repeat(x, 2, 1),
        lambda x: ops.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)], constant_values=1.5),
        lambda x: ops.max_pool(x, 2, 1, "same"), lambda x: ops.average_pool(x, 3, 2, "same"),
        lambda x: ops.conv(x, M.reshape(3, 1, 2, 3), 2, "same"), layers.Resizing(3, 4, "nearest"),
    ]),
    "transposed convolutions": (IMAGE, lambda: [
        layers.Conv2DTranspose(2, (size, 1), 2, padding, output_padding=extra)
        for size in (2, 3) for padding in ("valid", "same") for extra in (None, 1)
    ]),
    "channels first": (IMAGE, lambda: [
        layers.Conv2DTranspose(2, 2, 2, **FIRST), layers.SeparableConv2D(2, 2, **FIRST), layers.Flatten(**FIRST),
        layers.MaxPooling2D(3, 2, "same", **FIRST), layers.BatchNormalization(1, center=False, scale=False),
    ]),
    "channels first, in three dimensions": ((2, 3, 3, 3), lambda: [layers.Conv3DTranspose(2, 2, **FIRST)]),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_rules_agree_with_keras(name):
    if name == "quantile" and keras.backend.backend() == "jax":
        pytest.skip("Keras cannot run a model with this operation on JAX")
    shape, branches = CASES[name]
    assert_branches_agree(shape, branches())


def test_augmentation_does_nothing_at_inference():
    arguments = {
        "RandomCrop": (3, 3), "RandomColorDegeneration": (0.5,), "RandomPosterization": (4,),
        "RandomHue": (0.5,), "RandomSaturation": (0.5,), "RandomSharpness": (0.5,), "RandomZoom": (0.5,),
        "RandomBrightness": (0.5,), "RandomContrast": (0.5,), "RandomRotation": (0.5,), "RandomTranslation": (0.5, 0.5),
    }  # fmt: skip
    # Keras cannot wire Equalization into a Functional model.
    names = [
        name for name in ONLY_IN_TRAINING if "Dropout" not in name and name not in ("GaussianNoise", "Equalization")
    ]
    assert_branches_agree((6, 6, 3), [getattr(layers, name)(*arguments.get(name, ())) for name in names])


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(strategies.integers(0, 2**32))
@example(74)  # ZeroPadding3D before Conv3D
def test_random_architectures_agree_with_keras(seed):
    assert_agrees(random_model(seed))


def test_the_page_of_supported_models_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_models.py"))
    assert script["PAGE"].read_text() == script["page"]()
