"""Trials on the benchmark networks. Their minima are unknown, so the threshold goes just past an input's own value."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import instances
from benchmarks.campaign.exact import margin_at
from benchmarks.campaign.trials import Trial
from keras_mnbab import vnnlib
from keras_mnbab.backend import Budget, computing, free_memory
from keras_mnbab.graph.model import Model
from keras_mnbab.graph.sources import load, open_source
from keras_mnbab.query import Query
from keras_mnbab.robustness import Neighbourhoods
from keras_mnbab.search.attack import Attack
from keras_mnbab.search.cheap_rungs import attack_all
from keras_mnbab.search.engine import Engine
from keras_mnbab.search.options import Options
from keras_mnbab.search.translation import Networks
from keras_mnbab.search.verdict import Verdict

SETS = (*instances.CATEGORIES, *instances.NETWORKS)
GAP = 1e-4
"""As a share of the largest output. Half of it is left for the rounding of ONNX Runtime."""


def draw(data: Path, seed: int) -> Trial:
    """Consecutive seeds go through the sets in turn."""
    rng, choices = np.random.default_rng(seed), instances.load(SETS[seed % len(SETS)], data)
    instance = choices[rng.integers(len(choices))]
    model = load(open_source(instance.network))
    lower, upper, cases = _query(instance, model)[:3]
    outputs = model.run(_attacked(model, Query(lower, upper, cases), rng))
    y = min(outputs, key=partial(margin_at, cases))
    gap = GAP * (np.abs(y).max() or 1)
    drop = margin_at(cases, y) + gap
    query = Query(lower, upper, tuple(case._replace(offsets=case.offsets - drop) for case in cases))
    ask = partial(Engine(model, Options(attack=False)).decide, query)
    return Trial(instance.name, model, query, (-np.inf, -gap / 2), True, ask)


def _query(instance: instances.Instance, model: Model) -> Query:
    if isinstance(instance, instances.PropertyFile):
        return vnnlib.read(instance.path).queries[0]
    sample = [instance.x.reshape(1, *model.inputs.ports[0].shape)]
    return next(
        Neighbourhoods.checked(model, sample, instance.label, instance.epsilon, (0, 1), batched=False).queries()
    )


@computing()
def _attacked(model: Model, query: Query, rng: np.random.Generator) -> np.ndarray:
    """Inputs `[batch, inputs]` of the box where the margin is low."""
    probe, found = Verdict(Networks(model, free_memory()), query), list[np.ndarray]()
    probe.offer = found.append  # type: ignore[method-assign, assignment]
    attack_all([probe], Attack(probe.network), 4, 60, rng, Budget())
    return np.clip(found[0].T, query.lower, query.upper)
