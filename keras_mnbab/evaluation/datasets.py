"""Reads a `tf.data.Dataset` into arrays."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_mnbab import validation
from keras_mnbab.graph.model import by_port
from keras_mnbab.validation import OpenShape


def as_arrays(x: Any, y: Any, wanted: Mapping[str, OpenShape]) -> tuple[Any, Any]:
    """Samples and labels along the first axis, from arrays or from one pass over a data set of `(x, y)` pairs."""
    tf = sys.modules.get("tensorflow")
    if tf is None or not isinstance(x, tf.data.Dataset):
        if y is None:
            raise ValueError("`y` must hold the labels, unless `x` is a tf.data.Dataset of (x, y) pairs.")
        return x, y
    if y is not None:
        raise ValueError("A tf.data.Dataset holds its own labels. Leave out `y`, and pass `epsilon` by keyword.")
    if not isinstance(x.element_spec, tuple) or len(x.element_spec) != 2:
        raise ValueError(f"The data set must yield (x, y) pairs. Received: {validation.brief(x.element_spec)}.")
    if x.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("The data set never ends. Limit it with `.take(count)`.")
    batches = [_batch(sample, label, wanted) for sample, label in x.as_numpy_iterator()]
    if not batches:
        raise ValueError("The data set is empty.")
    if len(shapes := {tuple(array.shape[1:] for array in batch) for batch in batches}) > 1:
        raise ValueError(f"Every sample and label needs the same shape. Received: {validation.brief(shapes)}.")
    *inputs, labels = map(np.concatenate, zip(*batches, strict=True))
    return dict(zip(wanted, inputs, strict=True)), labels


def _batch(x: Any, y: Any, wanted: Mapping[str, OpenShape]) -> list[np.ndarray]:
    """An array for each input and one for the labels, whether the element is a batch or a single sample."""
    shapes = zip(map(np.shape, by_port(list(wanted), x)), wanted.values(), strict=True)
    batched = all(given and validation.fit_shape(given[1:], shape) is not None for given, shape in shapes)
    inputs, labels = validation.samples(x, wanted, batched=batched), validation.numbers(y, "y")
    count = len(inputs[0])
    if count > 1 and labels.shape[:1] != (count,):
        raise ValueError(f"A batch of {count} samples needs {count} labels. Received shape: {labels.shape}.")
    return [*inputs, labels.reshape(count, -1)]
