"""Small dense networks, their exact minima by mixed-integer programming, and engines for them."""

from itertools import pairwise

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from keras_mnbab.backend import Budget
from keras_mnbab.bounds.network import lower
from keras_mnbab.graph.model import Layout, Model, Port
from keras_mnbab.graph.nodes import activate
from keras_mnbab.graph.tensor import Tape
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

    def run(x):
        return apply(x.astype(dtype), lambda z: activate(function, z).astype(dtype)).astype(float)

    sizes = layers[0][0].shape[0], layers[-1][0].shape[1]
    tape = Tape([(1, sizes[0])])
    graph = tape.finish([apply(tape.inputs[0], lambda z: z.apply(function))])
    inputs, outputs = (Layout((Port("x", (size,), np.dtype(dtype)),), "array") for size in sizes)
    return Model(graph, inputs, outputs, run, float(np.finfo(dtype).eps))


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


def exact_minimum(layers, radius=1.0):
    """The least, over the box, of the largest output. HiGHS solves the big-M encoding of the weights."""
    inputs, hidden = len(layers[0][0]), sum(len(bias) for _, bias in layers[:-1])
    unit = np.eye(inputs + 2 * hidden + 1)  # x, each ReLU's output, each ReLU's switch, the largest output
    value, reach, at, constraints = unit[:inputs], np.full(inputs, radius), inputs, []
    for kernel, bias in layers[:-1]:
        z, reach = kernel.T @ value, reach @ np.abs(kernel) + np.abs(bias)
        value, on = unit[at : at + len(bias)], reach[:, None] * unit[hidden + at : hidden + at + len(bias)]
        constraints += [
            LinearConstraint(value - z, lb=bias),
            LinearConstraint(value - z + on, ub=bias + reach),
            LinearConstraint(value - on, ub=0),
        ]
        at += len(bias)
    constraints.append(LinearConstraint(unit[-1] - layers[-1][0].T @ value, lb=layers[-1][1]))
    counts = [inputs, hidden, hidden, 1]
    ranges = Bounds(np.repeat([-radius, 0, 0, -np.inf], counts), np.repeat([radius, np.inf, 1, np.inf], counts))
    whole = np.repeat([0, 0, 1, 0], counts)
    found = milp(unit[-1], constraints=constraints, bounds=ranges, integrality=whole, options={"mip_rel_gap": 1e-9})
    assert found.success
    return found.fun
