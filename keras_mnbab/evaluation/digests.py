"""SHA-256 digests that tell whether two runs ask the same question."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from keras_mnbab.graph.model import Model
from keras_mnbab.graph.nodes import Affine


def digest(parts: Iterable[np.ndarray | str]) -> str:
    """Arrays count by shape and value, whatever their dtype."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            total.update(repr(part).encode())
        else:
            total.update(repr(part.shape).encode())
            total.update(np.ascontiguousarray(part + 0.0, "<f8").data)  # The sum turns -0 into 0.
    return total.hexdigest()


def model_digest(model: Model) -> str:
    """Follows what the model computes and in which precision, and not its file or its layers' names."""
    return digest(_parts(model))


def _parts(model: Model) -> Iterator[np.ndarray | str]:
    yield np.array([model.precision])
    for layout in (model.inputs, model.outputs):
        yield layout.structure
        for port in layout.ports:
            yield from (port.name if layout.structure == "dict" else "", port.dtype.name, np.array(port.shape))
    for node in model.graph.nodes:
        yield from (type(node).__name__, np.array(node.sources))
        if not isinstance(node, Affine):
            yield " ".join(map(str, vars(node).values()))
            continue
        yield node.bias
        for _, matrix in node.terms:
            canonical = matrix.copy()
            canonical.sum_duplicates()
            canonical.eliminate_zeros()
            yield from (canonical.indptr, canonical.indices, canonical.data)
