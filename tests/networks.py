"""Small dense networks, their exact minima by mixed-integer programming, and engines for them."""

from functools import partial
from itertools import pairwise

import numpy as np

from benchmarks.campaign.exact import worst_margin
from benchmarks.campaign.models import traced
from benchmarks.campaign.networks import Layer
from keras_mnbab.backend import Budget
from keras_mnbab.bounds.network import lower
from keras_mnbab.graph.nodes import activate
from keras_mnbab.query import Case, Query
from keras_mnbab.search.engine import Engine
from keras_mnbab.search.neuron_search import NeuronSearch
from keras_mnbab.search.options import Options
from keras_mnbab.search.subproblems import Prover
from keras_mnbab.search.translation import Networks
from keras_mnbab.search.verdict import Verdict


def random_layers(seed, sizes):
    rng = np.random.default_rng(seed)
    return [
        ((rng.normal(size=(m, n)) / np.sqrt(m)).astype("float32"), (0.3 * rng.normal(size=n)).astype("float32"))
        for m, n in pairwise(sizes)
    ]


def model_of(layers, function="relu", dtype="float32"):
    """The network as the engine takes it. It really runs in NumPy, in `dtype`."""
    layers = [(np.asarray(kernel, dtype), np.asarray(bias, dtype)) for kernel, bias in layers]

    def apply(x, activation):
        for kernel, bias in layers[:-1]:
            x = activation(x @ kernel + bias)
        return x @ layers[-1][0] + layers[-1][1]

    trace = partial(apply, activation=lambda z: z.apply(function))
    run = partial(apply, activation=lambda z: activate(function, z).astype(dtype))
    return traced(trace, run, (len(layers[0][0]),), dtype)


def network_of(model):
    return lower(model.graph, [port.shape for port in model.inputs.ports], model.precision)


def engine_of(layers, function="relu", dtype="float32", **options):
    return Engine(model_of(layers, function, dtype), Options(**{"attack": False} | options))


def above(threshold, inputs, outputs=1, radius=1.0):
    """The query whether, on the box, some output always exceeds `threshold`."""
    case = Case(np.eye(outputs), np.full(outputs, -float(threshold)), np.zeros(outputs, bool))
    return Query(np.full(inputs, -radius), np.full(inputs, radius), (case,))


def prover_of(layers, threshold, steps=40, **options):
    """A prover for the query `above(threshold)` that tries no counterexamples, and its bounded root."""
    verdict = Verdict(Networks(model_of(layers), 2**30), above(threshold, len(layers[0][0])))
    verdict.offer = lambda points: None
    search = NeuronSearch(verdict, Options(**options), Budget(), lambda: None)
    search.bound(10)
    prover = Prover(verdict, 0, search.roots.condensed, search.roots.solver, search.options.tighten)
    return prover, prover.bounded(prover.root(prover.solver.first_duals(1)), steps, 0.2)


def exact_minimum(layers):
    """The least, over the unit box, of the largest output."""
    query = above(0, len(layers[0][0]), len(layers[-1][1]))
    network = [*(Layer(*pair) for pair in layers[:-1]), Layer(*layers[-1], slope=1)]
    return worst_margin(network, query.lower, query.upper, query.cases)[1]
