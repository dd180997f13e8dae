"""The Keras reader: live models, `.keras` and `.h5` files."""

from keras_mnbab.graph.from_keras.source import open_keras

__all__ = ["open_keras"]
