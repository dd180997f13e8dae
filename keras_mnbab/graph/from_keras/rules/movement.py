"""Whatever only moves, repeats or drops entries, or inserts zeros.

Keras is given the entries' positions in place of their values, so its own code says where each one goes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph import spatial
from keras_mnbab.graph.from_keras.registry import Rule, Value, constant, layers, operations
from keras_mnbab.graph.from_keras.rules.axes import sample_axes, tape_of, tensors_in
from keras_mnbab.graph.piecewise import Axes
from keras_mnbab.graph.tensor import ZERO, Tensor


def _followed(function: Callable, data: Sequence[Any]) -> Any:
    """What a Keras function makes of the arguments `data`, each of which may be a list of tensors and constants."""
    parts = [x if isinstance(x, Tensor) else np.asarray(x, np.float64) for x in keras.tree.flatten(data)]
    if len(parts) > 1:
        pool = tape_of(parts).concatenate([part.reshape(-1) for part in parts], 0)
        pieces = np.split(pool.index, np.cumsum([np.prod(part.shape, dtype=int) for part in parts]))
        parts = [Tensor(pool.tape, pool.value, p.reshape(x.shape)) for p, x in zip(pieces, parts, strict=False)]
    tensors = list(tensors_in(parts))
    positions = [keras.ops.convert_to_tensor(x.index - ZERO, "int32") for x in tensors]

    def located(result: Any) -> Tensor:
        index = constant(result).astype(np.int64) + ZERO
        if (index < ZERO).any():
            raise UnsupportedModelError("One of its indices is out of range.")
        return Tensor(tensors[0].tape, tensors[0].value, index)

    return keras.tree.map_structure(located, function(*keras.tree.pack_sequence_as(data, positions)))


def _moving(*places: int) -> Rule:
    """The rule for a function whose arguments at `places` are data, and whose other arguments say where they go."""

    def rule(*args: Any, call: Callable, **kwargs: Any) -> Any:
        if any(tensors_in([[arg for place, arg in enumerate(args) if place not in places], kwargs])):
            raise UnsupportedModelError("The input decides which entries it picks. Use constant indices or conditions.")

        def function(*data: Any) -> Any:
            given = dict(zip(places, data, strict=True))
            return call(*(given.get(place, arg) for place, arg in enumerate(args)), **kwargs)

        return _followed(function, [args[place] for place in places])

    return rule


move = _moving(0)

layers("Flatten", "Reshape", "Permute", "RepeatVector", "UpSampling1D", "UpSampling3D")(move)
layers(*(f"{kind}{rank}D" for kind in ("Cropping", "ZeroPadding") for rank in (1, 2, 3)))(move)
operations("reshape", "ravel", "squeeze", "expand_dims", "transpose", "swapaxes", "moveaxis", "rearrange")(move)
operations("get_item", "slice", "take", "take_along_axis", "broadcast_to", "repeat", "tile")(move)
operations("split", "array_split", "hsplit", "vsplit", "dsplit", "unstack", "extract_sequences")(move)
operations("stack", "hstack", "vstack", "dstack", "column_stack")(move)
operations("diag", "diagflat", "diagonal", "tril", "triu", "fliplr", "depth_to_space", "space_to_depth")(move)
operations("image.pad_images", "image.crop_images")(move)
operations("append")(_moving(0, 1))
operations("where")(_moving(1, 2))
operations("slice_update")(_moving(0, 2))


@operations("scatter_update")
def _scatter_update(*args: Any, call: Callable, reduction: str | None) -> Tensor:
    if reduction is not None:
        raise UnsupportedModelError(f"It has reduction={reduction!r}. Combine the values first, and then place them.")
    return _moving(0, 2)(*args, call=call)


@operations("flip", "roll")
def _reorder(x: Tensor, *, call: Callable, axis: Axes) -> Tensor:
    sample_axes(x, axis)
    return move(x, call=call)


@operations("rot90")
def _rot90(x: Tensor, *, call: Callable, axes: Axes) -> Tensor:
    return _reorder(x, call=call, axis=axes)


@layers("Concatenate")
@operations("concatenate")
def _concatenate(xs: Sequence[Value], *, axis: int) -> Tensor:
    return tape_of(xs).concatenate(xs, axis)


@operations("pad")
def _pad(x: Tensor, constant_values: Any = None, *, pad_width: Any, mode: str) -> Tensor:
    widths = [(before, after) for before, after in np.broadcast_to(pad_width, (x.ndim, 2))]
    return spatial.pad(x, widths, mode, 0 if constant_values is None else float(constant_values))
