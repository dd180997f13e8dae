"""The rules, by theme. Importing this package fills the tables of `registry`."""

from keras_mnbab.graph.from_keras.rules import (
    activation,
    elementwise,
    measured,
    movement,
    preprocessing,
    products,
    reductions,
    windows,
)

__all__ = ["activation", "elementwise", "measured", "movement", "preprocessing", "products", "reductions", "windows"]
