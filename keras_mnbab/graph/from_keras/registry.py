"""The tables of rules, which lower Keras layers, operations and activations to symbolic tensors.

A rule takes the arguments of the call, each a `Tensor` or a NumPy constant, with the batch axis in place.
Its keyword-only parameters are filled from the attributes of the layer or operation that have those names:

    @layers("Dense")
    def _dense(x, *, kernel, bias): ...

One named `source` receives the layer or operation itself.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import keras
import numpy as np

from keras_mnbab.graph.tensor import Tensor

Value = Tensor | np.ndarray
Rule = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)


class Registry(dict[str, Rule]):
    """Rules by their name in a Keras namespace. Calling it with names gives a decorator that registers a rule."""

    def __call__(self, *names: str) -> Callable[[_R], _R]:
        def register(rule: _R) -> _R:
            self.update(dict.fromkeys(names, rule))
            return rule

        return register


layers = Registry()
operations = Registry()
activations = Registry()

_CLASS_NAMES = {"batch_normalization": "batchnorm"}


def is_built_in(operation: keras.Operation) -> bool:
    """Whether Keras itself defines what the operation computes. A subclass may compute anything."""
    return type(operation).__module__.startswith("keras.") and "call" not in vars(operation)


def rule_for(operation: keras.Operation) -> Rule | None:
    """The rule for a built-in layer or operation. The two kinds share names, such as `Add`."""
    name = type(operation).__name__
    return layers.get(name) if isinstance(operation, keras.Layer) else _rules_by_class().get(name.lower())


def rule_for_activation(function: Callable) -> Rule | None:
    name = getattr(function, "__name__", "")
    return activations.get(name) if getattr(keras.activations, name, None) is function else None


def settings(rule: Rule, operation: keras.Operation) -> dict[str, Any]:
    """The keyword-only arguments of a rule, read from an operation."""
    return {
        p.name: operation if p.name == "source" else constant(getattr(operation, p.name))
        for p in _keywords(rule)
        if p.default is p.empty or hasattr(operation, p.name)
    }


def constant(value: Any) -> Any:
    """A variable or backend tensor as a NumPy array, with floats widened to float64. Anything else as it is."""
    if not (isinstance(value, keras.Variable | np.ndarray) or keras.ops.is_tensor(value)):
        return value
    array = stored(value)
    return array if array.dtype.kind in "biu" else array.astype(np.float64, casting="same_kind")


def stored(value: Any) -> np.ndarray:
    """An array in the value's own dtype. Converting a TensorFlow variable straight to NumPy would give a warning."""
    if isinstance(value, np.ndarray):
        return value
    tensor = keras.ops.stop_gradient(value.value if isinstance(value, keras.Variable) else value)
    return np.asarray(keras.ops.convert_to_numpy(tensor))


@cache
def _keywords(rule: Rule) -> list[inspect.Parameter]:
    return [p for p in inspect.signature(rule).parameters.values() if p.kind is p.KEYWORD_ONLY]


@cache
def _rules_by_class() -> dict[str, Rule]:
    """Keras records a call of `keras.ops.image.pad_images` as an instance of `PadImages`."""
    return {
        _CLASS_NAMES.get(name, name.removeprefix("image.").replace("_", "")): rule for name, rule in operations.items()
    }
