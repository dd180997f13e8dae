"""With a threshold just past a known input's value, no part of the search may lose that input."""

import numpy as np
import pytest
from networks import above, model_of, random_layers

from keras_mnbab import vnnlib
from keras_mnbab.backend import Budget, OutOfTime, computing
from keras_mnbab.bounds.matrices import narrowed
from keras_mnbab.bounds.multi_neuron import violations
from keras_mnbab.graph.nodes import activate
from keras_mnbab.graph.sources import load, open_source
from keras_mnbab.search.attack import Attack
from keras_mnbab.search.cheap_rungs import attack_all, bound_all
from keras_mnbab.search.neuron_search import NeuronSearch
from keras_mnbab.search.options import Options
from keras_mnbab.search.subproblems import Prover
from keras_mnbab.search.translation import Networks
from keras_mnbab.search.verdict import Verdict


def generators_at(condensed, x):
    """The generators, and each neuron's z, at an input."""
    (lower, upper), system, neurons = condensed.box, condensed.system, condensed.system.neurons
    free = condensed.free
    generators = np.vstack([(2 * x - lower - upper)[free] / (upper - lower)[free], np.zeros((system.size, 1))])
    rows = narrowed(system.rows, np.arange(system.width))
    for block, span in zip(system.blocks, system.spans, strict=True):
        inputs = neurons.center + neurons.radius * (rows @ generators)
        eta = (activate(block.function, inputs) - neurons.slope * inputs - neurons.middle) / neurons.half
        generators[system.inputs :][span] = eta[span]
    return generators, rows @ generators


@computing()
def follow(monkeypatch, model, query, subproblems, **options):
    """Search, with no counterexample tried, and check every subproblem that holds the attack's best point."""
    networks, budget, found = Networks(model, 2**33), Budget(), []
    probe = Verdict(networks, query)
    probe.offer = found.append
    attack_all([probe], Attack(probe.network), 8, 60, np.random.default_rng(0), budget)
    margins = probe.margins(probe.network(found[0]))
    case, column = np.unravel_index(margins.argmin(), margins.shape)
    x, worst = found[0][:, [column]], query.cases[case]
    verdict = Verdict(networks, query._replace(cases=(worst._replace(offsets=worst.offsets - margins.min() - 1e-6),)))
    verdict.offer, bounded, checked = lambda points: None, Prover.bounded, []

    def checking(prover, *arguments, **keywords):
        wave, system = bounded(prover, *arguments, **keywords), prover.solver.system
        generators, z = generators_at(prover.condensed, x)
        inputs, slack = system.neurons.center + system.neurons.radius * z, 1e-9 * system.neurons.radius
        holds = ((wave.lo - slack <= inputs) & (inputs <= wave.hi + slack)).all(0)
        assert np.abs(generators).max() <= 1 + 1e-6
        assert (violations(prover.solver.constraints, z, generators[system.inputs :]) <= 1e-9).all()
        assert (
            wave.bound[holds] <= (prover.goals.constant + generators.T @ prover.goals.coefficients).max() + 1e-9
        ).all()
        assert holds.any() or verdict.subproblems > 1, "tightening lost the point"
        checked.append(holds.sum())
        if verdict.subproblems > subproblems:
            raise OutOfTime
        return wave

    monkeypatch.setattr(Prover, "bounded", checking)
    bound_all([verdict], False, budget)
    with pytest.raises(OutOfTime):
        NeuronSearch(verdict, Options(**options), budget, lambda: None).search()
    assert not verdict.settled.any() and verdict.lower[0] < 0 and sum(checked) > 5


@pytest.mark.parametrize("function", ["relu", "gelu"])
@pytest.mark.parametrize("options", [{}, {"cost_adjusted": True}, {"rebound": True, "tighten": False}], ids=str)
def test_dense_networks(monkeypatch, function, options):
    model = model_of(random_layers(0, (30, 24, 24, 16, 1)), function)
    follow(monkeypatch, model, above(0, 30, radius=0.5), 300, **options)


def test_a_benchmark_network(monkeypatch, shared):
    folder = shared / "benchmarks" / "vnncomp2021" / "oval21"
    (query,) = vnnlib.read(next(folder.glob("vnnlib/cifar_base_kw-img590-*"))).queries
    follow(monkeypatch, load(open_source(folder / "onnx" / "cifar_base_kw.onnx")), query, 300)
