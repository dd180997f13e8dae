"""From the engine's flat vectors to arrays in the model's own structure and dtypes."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from keras_mnbab.graph.model import Layout
from keras_mnbab.radius import Radius
from keras_mnbab.results import Result

Answer = TypeVar("Answer", Result, Radius)


def pack(flat: np.ndarray, layout: Layout) -> Any:
    return typed(layout.split(flat), layout)


def typed(parts: list[Any], layout: Layout) -> Any:
    """One array for each port, as the model would take or give them."""
    return layout.pack([np.array(part, port.dtype) for part, port in zip(parts, layout.ports, strict=True)])


def packed(result: Answer, inputs: Layout) -> Answer:
    if result.counterexample is None:
        return result
    return replace(result, counterexample=pack(result.counterexample, inputs))


def unpacked(result: Result, inputs: Layout) -> Result:
    if result.counterexample is None:
        return result
    return replace(result, counterexample=np.concatenate(inputs.unpack(result.counterexample), axis=None))
