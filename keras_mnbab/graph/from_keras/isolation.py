"""Running Keras code without leaving a mark on the model or on the global random generators."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from keras_mnbab.errors import UnsupportedModelError


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Puts Python's and NumPy's global generators back afterwards. Keras seeds every new layer from the first."""
    python_state, numpy_state = _random_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


@contextmanager
def pure(variables: dict[int, keras.Variable]) -> Iterator[None]:
    """Refuses code that assigns to a variable or draws random numbers, and notes in `variables` those that it reads."""
    with random_state_kept(), _Watch(variables) as scope:
        before = pickle.dumps(_random_state())
        yield
        if scope.state_mapping or pickle.dumps(_random_state()) != before:
            raise UnsupportedModelError(
                "It draws random numbers or updates its state at inference. Do that only `if training`."
            )


def _random_state() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()  # noqa: NPY002


class _Watch(keras.StatelessScope):
    """A scope that holds back assignments and notes reads."""

    def __init__(self, variables: dict[int, keras.Variable]):
        super().__init__()
        self.variables = variables

    def get_current_value(self, variable: keras.Variable) -> Any:
        self.variables[id(variable)] = variable
        return super().get_current_value(variable)
