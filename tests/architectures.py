"""Small random Keras models over many of the supported layers. The seed alone decides a model."""

import keras
import numpy as np
from keras import layers, ops

PIECEWISE = ("relu", "relu", "relu", "leaky_relu", "relu6", "hard_tanh", "hard_sigmoid", "linear")
SMOOTH = ("sigmoid", "tanh", "gelu", "silu", "elu", "selu", "softplus", "softsign", "mish", "hard_silu")


def random_model(seed, *, smooth=True, heads=("linear", "linear", "softmax", "sigmoid")):
    """A Functional model with one input of at most 250 entries, and an output of 2 to 4.

    With `smooth=False` its hidden layers are piecewise linear. Its last activation is one of `heads`.
    """
    draw = _Draw(np.random.default_rng(seed), PIECEWISE + SMOOTH if smooth else PIECEWISE)
    rank = draw.choice(0, 1, 2, 2, 3)
    sizes = [draw.between(3, 8 - rank) for _ in range(rank)]
    channels = draw.between(1, 2) if rank else draw.between(2, 6)
    first = draw.layout == "channels_first"
    x = inputs = keras.Input((channels, *sizes) if first else (*sizes, channels))
    if rank:
        for _ in range(draw.between(1, 3)):
            x = draw.choice(*SPATIAL_BLOCKS)(draw, x)
        pools = [draw.layer(f"Global{kind}Pooling{{}}D", x) for kind in ("Average", "Max")]
        x = draw.choice(*pools, *[layers.Flatten(draw.layout)] * 3)(x)
    for _ in range(draw.between(1, 2 if rank else 4)):
        x = draw.choice(*FLAT_BLOCKS)(draw, x)
    model = keras.Model(inputs, layers.Dense(draw.between(2, 4), draw.choice(*heads))(x))
    return randomise(model, seed)


def randomise(model, seed=0):
    """Draws every weight anew, with biases and batch-norm scales of both signs, and returns the model."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if "variance" in weight.name:
            weight.assign(rng.uniform(0.5, 2, weight.shape))
        elif "kernel" in weight.name:
            weight.assign(rng.normal(0, np.sqrt(1.5 / np.prod(weight.shape[:-1])), weight.shape))
        elif "float" in weight.dtype:
            weight.assign(rng.normal(0, 1 if weight.name == "gamma" else 0.3, weight.shape))
    return model


class _Draw:
    def __init__(self, rng, activations):
        self.rng = rng
        self.activations = activations
        self.layout = self.choice("channels_last", "channels_last", "channels_last", "channels_first")
        self.channel_axis = -1 if self.layout == "channels_last" else 1

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def activation(self):
        return self.choice(*self.activations)

    def layer(self, pattern, x, *args, **kwargs):
        """The layer of this name for the rank of `x`, in the model's layout."""
        return getattr(layers, pattern.format(x.ndim - 2))(*args, data_format=self.layout, **kwargs)

    def sizes(self, x):
        return x.shape[1:-1] if self.layout == "channels_last" else x.shape[2:]

    def window(self, x):
        return [self.between(1, min(3, size)) for size in self.sizes(x)]

    def placement(self):
        return {"strides": self.between(1, 2), "padding": self.choice("valid", "same")}


def _conv(draw, x):
    groups = draw.choice(1, 1, 2) if x.shape[draw.channel_axis] % 2 == 0 else 1
    options = draw.choice(draw.placement(), draw.placement(), {"dilation_rate": 2, "padding": "same"})
    return draw.layer("Conv{}D", x, 2, draw.window(x), groups=groups, activation=draw.activation(), **options)(x)


def _factored_conv(draw, x):
    if x.ndim == 5:
        return _conv(draw, x)
    options = {"depth_multiplier": draw.between(1, 2), "activation": draw.activation(), **draw.placement()}
    if draw.between(0, 1):
        return draw.layer("DepthwiseConv{}D", x, draw.window(x), **options)(x)
    return draw.layer("SeparableConv{}D", x, 2, draw.window(x), **options)(x)


def _transposed_conv(draw, x):
    if np.prod(x.shape[1:]) > 40:
        return _conv(draw, x)
    return draw.layer("Conv{}DTranspose", x, 1, draw.window(x), activation=draw.activation(), **draw.placement())(x)


def _pool(draw, x):
    return draw.layer(draw.choice("MaxPooling{}D", "AveragePooling{}D"), x, draw.window(x), **draw.placement())(x)


def _padding(draw, x):
    return _conv(draw, draw.layer("ZeroPadding{}D", x, 1)(x))


def _residual_conv(draw, x):
    options = {"padding": "same", "activation": draw.activation()}
    return _merged(draw, x, draw.layer("Conv{}D", x, x.shape[draw.channel_axis], 2, **options)(x))


def _merged(draw, x, branch):
    merges = layers.Add(), layers.Subtract(), layers.Average(), layers.Maximum(), layers.Minimum()
    return draw.choice(*merges, layers.Concatenate(draw.channel_axis))([x, branch])


def _batch_norm(draw, x):
    rectifiers = (
        layers.ReLU(),
        layers.ReLU(max_value=1.0, negative_slope=0.1),
        layers.PReLU(),
        layers.Dropout(0.5, seed=0),
    )
    return draw.choice(*rectifiers)(layers.BatchNormalization(draw.channel_axis)(x))


def _arithmetic(draw, x):
    return draw.choice(lambda x: 1 - 2 * x, ops.abs, lambda x: ops.clip(x, -0.5, 0.5), layers.Rescaling(0.5, -0.1))(x)


def _dense(draw, x):
    return layers.Dense(draw.between(2, 6), draw.activation())(x)


def _residual_dense(draw, x):
    x = layers.Dense(4)(x)
    return _merged(draw, x, layers.Dense(4, draw.activation())(x))


def _shared(draw, x):
    shared = layers.Dense(3, draw.activation())
    return shared(shared(layers.Dense(3)(x)))


def _nested(draw, x):
    return keras.Sequential([layers.Dense(4), layers.Activation(draw.activation())])(x)


SPATIAL_BLOCKS = _conv, _conv, _factored_conv, _transposed_conv, _pool, _padding, _residual_conv, _batch_norm
FLAT_BLOCKS = _dense, _dense, _residual_dense, _shared, _nested, _batch_norm, _arithmetic
