"""Softmax and sigmoid heads: taken off where a property allows it, and spelt out in activations where it does not."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.nodes import Activation, Affine, Graph, Softmax
from keras_mnbab.graph.piecewise import log_sum_exp
from keras_mnbab.graph.tensor import Tape, Tensor

NO_HEAD, SIGMOID = -1, -2
MAX_SOFTMAX = 256


class Heads(NamedTuple):
    """`logits` has the same outputs, each before its head. Outputs of one softmax share a `kind` of 0 or more."""

    logits: Graph
    kinds: np.ndarray
    whole: bool  # whether every softmax has all of its entries among the outputs


def _origins(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The value and the entry that each output copies."""
    last = graph.nodes[-1]
    assert isinstance(last, Affine)
    values, entries = np.full(len(last.bias), len(graph.nodes)), np.arange(len(last.bias))
    for value, node in reversed(list(enumerate(graph.nodes, 1))):
        if isinstance(node, Affine) and len(own := np.flatnonzero(values == value)):
            rows = [(source, matrix[entries[own]]) for source, matrix in node.terms]
            alone = (sum(np.diff(part.indptr) for _, part in rows) == 1) & (node.bias[entries[own]] == 0)
            for source, part in rows:
                copies = alone & (part.sum(1) == 1)
                values[own[copies]], entries[own[copies]] = source, part.indices[part.indptr[:-1][copies]]
    return values, entries


def _replayed(graph: Graph, expand: bool) -> tuple[Tape, list[Tensor]]:
    tape = Tape([(graph.inputs,)])
    tensors = list(tape.inputs)
    for node in graph.nodes:
        if isinstance(node, Affine):
            terms = tuple((tensors[source].value, matrix) for source, matrix in node.terms)
            tensors.append(tape.record(Affine(terms, node.bias), node.bias.shape))
        elif isinstance(node, Softmax) and expand:
            tensors.append(_softmax(tensors[node.source].reshape((-1, node.width))).reshape(-1))
        else:
            source = tensors[node.source]
            tensors.append(tape.record(replace(node, source=source.value), source.shape))
    return tape, tensors


def find_heads(graph: Graph) -> Heads:
    values, entries = _origins(graph)
    tape, tensors = _replayed(graph, expand=False)
    starts = np.cumsum([0, *tape.sizes])
    kinds, whole = np.full(len(values), NO_HEAD), True
    for value in set(values.tolist()) - {0}:
        node, own = graph.nodes[value - 1], values == value
        if isinstance(node, Softmax):
            kinds[own] = starts[value] + entries[own] // node.width
            whole &= len(set(entries[own])) == tape.sizes[value]
        elif isinstance(node, Activation) and node.function == "sigmoid":
            kinds[own] = SIGMOID
        else:
            continue
        tensors[value] = tensors[node.source]
    if (kinds == NO_HEAD).all():
        return Heads(graph, kinds, whole)
    order = np.argsort(values, kind="stable")
    parts = [tensors[value][entries[values == value]] for value in np.unique(values)]
    return Heads(tape.finish([tape.concatenate(parts, 0)[np.argsort(order)]]), kinds, whole)


def without_softmax(graph: Graph) -> Graph:
    if not any(isinstance(node, Softmax) for node in graph.nodes):
        return graph
    tape, tensors = _replayed(graph, expand=True)
    return tape.finish([tensors[-1]])


def _softmax(z: Tensor) -> Tensor:
    """`sigmoid(z_i - logsumexp of the others)`, in which nothing overflows."""
    width = z.shape[1]
    if width > MAX_SOFTMAX:
        raise UnsupportedModelError(
            f"Bounding the values of a softmax over {width} classes is past the limit of {MAX_SOFTMAX}. "
            "Compare two probabilities instead, or verify the logits."
        )
    if width == 1:
        return z * 0 + 1
    others = z[:, (np.arange(width)[:, None] + np.arange(1, width)) % width]
    return (z - log_sum_exp(others, -1)).apply("sigmoid")
