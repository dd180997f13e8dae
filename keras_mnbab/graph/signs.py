"""Outputs that cannot be negative, by signs alone. That holds in any arithmetic, so it needs no margin."""

import numpy as np

from keras_mnbab.graph.nodes import Activation, Affine, Graph, with_data

_NEVER_NEGATIVE = {"relu", "sigmoid", "softplus", "exp", "square"}


def never_negative(graph: Graph, lower: np.ndarray) -> np.ndarray:
    """For each output, whether it is at least 0 on all inputs of at least `lower`."""
    values = [lower >= 0]
    for node in graph.nodes:
        if isinstance(node, Affine):
            safe = node.bias >= 0
            for source, matrix in node.terms:
                risky = (matrix.data < 0) | ~values[source][matrix.indices]
                safe &= with_data(matrix, risky * 1.0).sum(1) == 0
            values.append(safe)
        else:
            always = not isinstance(node, Activation) or node.function in _NEVER_NEGATIVE
            values.append(np.full(len(values[node.source]), always))
    return values[-1]
