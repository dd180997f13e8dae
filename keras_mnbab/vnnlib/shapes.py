"""Matches what a file declares with the model that it is asked about."""

import math
from collections.abc import Mapping, Sequence

from keras_mnbab.graph.model import Layout
from keras_mnbab.validation import OpenShape, Shape, fit_shape
from keras_mnbab.vnnlib.declarations import Declarations, Tensor


def input_shapes(declared: Declarations, wanted: Mapping[str, OpenShape]) -> list[Shape]:
    """The model's input shapes, with any open sizes taken from the file."""
    return _match(declared.version, declared.inputs, list(wanted.values()), "inputs")


def check_outputs(declared: Declarations, outputs: Layout) -> None:
    _match(declared.version, declared.outputs, [port.shape for port in outputs.ports], "outputs")


def _match(version: int, tensors: Sequence[Tensor], wanted: Sequence[OpenShape], side: str) -> list[Shape]:
    if version == 1:
        if any(None in shape for shape in wanted):
            raise ValueError(f"The model's {side} have open sizes, {wanted}. Declare their shapes in VNN-LIB 2.")
        shapes = [tuple(filter(None, shape)) for shape in wanted]
        if (size := sum(map(math.prod, shapes))) != tensors[0].size:
            raise ValueError(f"The property declares {tensors[0].size} {side}, but the model has {size}.")
        return shapes
    fitted = [fit_shape(tensor.shape, shape) for tensor, shape in zip(tensors, wanted, strict=False)]
    if len(tensors) != len(wanted) or None in fitted:
        given = [tensor.shape for tensor in tensors]
        raise ValueError(f"The property declares {side} of shapes {given}, but the model's are {wanted}.")
    return [shape for shape in fitted if shape is not None]
