"""Trials on random small networks, with random scales and options, just either side of the exact solver's answer."""

import operator
from dataclasses import asdict
from functools import partial, reduce
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.campaign.models import keras_model, keras_runs, numpy_model
from benchmarks.campaign.networks import rescaled
from benchmarks.campaign.problems import Problem, Region, random_problem
from benchmarks.campaign.trials import Trial
from keras_mnbab import Certificate, Result, Status, Verifier
from keras_mnbab.backend import Budget
from keras_mnbab.certificates import checker
from keras_mnbab.graph.sources import load, open_source
from keras_mnbab.query import Case, Query
from keras_mnbab.search.engine import Engine
from keras_mnbab.search.options import BRANCHINGS, Options
from keras_mnbab.search.steps import Step

SIDES = ("holds", "holds", "fails", "blind", "blind")
"""Consecutive seeds ask these of one problem, which is solved once for them all."""
GAPS = {"float32": (2e-5, 1e-4), "float64": (1e-8, 1e-4)}
"""How far the threshold is from the true minimum. Any nearer, and float32 could not tell."""
OCTAVES = 27
"""Scales are powers of two, which leave the true margin exact, up to about 1e8 either way."""
KERAS_SHARE = 0.01
ROUNDING = 1e-12
"""Covers the campaign's own float64 arithmetic."""


def side_of(seed: int) -> str:
    return SIDES[seed % len(SIDES)]


def draw(seed: int) -> Trial:
    rng, side = np.random.default_rng([seed, 1]), side_of(seed)
    dtype, options = str(rng.choice(list(GAPS))), _options(rng)
    gap, octaves = np.exp(rng.uniform(*np.log(GAPS[dtype]))), [_octaves(rng) for _ in range(3)]
    problem = random_problem(seed // len(SIDES))
    problem = _lowered(problem, problem.margin[0] - gap if side == "holds" else problem.margin[1] + gap, dtype)
    layers, region, cases, label, margin = _scaled(problem, *(2.0**own for own in octaves), dtype=dtype)

    lower, upper = region.box
    query = Query(lower.ravel(), upper.ravel(), cases, logits=label is not None, start=region.x.ravel())
    if rng.random() < KERAS_SHARE and keras_runs(dtype):
        built = keras_model(layers, lower.shape, dtype)
        model, verifier = load(open_source(built)), Verifier(built, **asdict(options))
        if label is None:
            ask = partial(verifier.prove, lower, upper, partial(_is_safe, cases), certificate=True)
        else:
            clip = -region.limit, region.limit
            ask = partial(verifier.verify, region.x, label, region.epsilon, clip, certificate=True)
        check = partial(_check_public, verifier)
    else:
        model = numpy_model(layers, lower.shape, dtype)
        engine, proof = Engine(model, options), list[Step]()
        ask, check = partial(engine.decide, query, proof=proof), partial(_check_steps, engine, query, proof)
    title = f"{side} by {gap:.1e} in {dtype}, scaled by 2^{octaves}"
    return Trial(title, model, query, margin, side == "blind", ask, check)


def _check_public(verifier: Verifier, result: Result) -> Status:
    assert result.certificate
    return verifier.check(result.certificate)


def _check_steps(engine: Engine, query: Query, proof: list[Step], result: Result) -> Status:
    return checker.check(
        engine.networks, Certificate("", (), (query,), (tuple(proof),), result.counterexample), Budget()
    )


def _options(rng: Generator) -> Options:
    def chance(share: float) -> bool:
        return bool(rng.random() < share)

    return Options(
        attack=False,
        box_cuts=chance(0.5),
        tighten=chance(0.5),
        multi_neuron=chance(0.7),
        hulls="cdd" if chance(0.03) and find_spec("cdd") else "wrap",
        branching=str(rng.choice(BRANCHINGS)),
        cost_adjusted=chance(0.3),
        rebound=chance(0.3),
        seed=int(rng.integers(2**31)),
    )


def _octaves(rng: Generator) -> int:
    return int(rng.choice([0, 0, 0, -OCTAVES, OCTAVES, int(rng.integers(-OCTAVES, OCTAVES))]))


def _lowered(problem: Problem, drop: float, dtype: str) -> Problem:
    """With every margin less by `drop`. Robustness has no threshold, so there the label's bias moves, in `dtype`."""
    (*hidden, last), cases = problem.layers, problem.cases
    if problem.label is None:
        cases = tuple(case._replace(offsets=case.offsets - drop) for case in cases)
    else:
        row = cases[0].rows[0]
        bias = (last.bias - drop * row * (row == row.max())).astype(dtype)
        drop, last = float(row @ (last.bias - bias)), last._replace(bias=bias)
    low, high = problem.margin
    return problem._replace(layers=[*hidden, last], cases=cases, margin=(low - drop, high - drop + ROUNDING))


def _scaled(problem: Problem, inputs: float, hidden: float, outputs: float, *, dtype: str) -> Problem:
    (x, epsilon, limit), (low, high) = problem.region, problem.margin
    return problem._replace(
        layers=rescaled(problem.layers, inputs, hidden, outputs, dtype),
        region=Region(inputs * x, inputs * epsilon, inputs * limit),
        cases=tuple(case._replace(offsets=outputs * case.offsets) for case in problem.cases),
        margin=(outputs * low, outputs * high),
    )


def _is_safe(cases: tuple[Case, ...], y: Any) -> Any:
    """The condition, for `Verifier.prove`, that no case is met."""

    def escapes(row: np.ndarray, offset: float, strict: bool) -> Any:
        return y @ row >= -offset if strict else y @ row > -offset

    return reduce(operator.and_, (reduce(operator.or_, map(escapes, *case)) for case in cases))
