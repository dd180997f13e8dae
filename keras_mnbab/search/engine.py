"""Spends effort in rungs, cheapest first, and stops at the first that decides."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

from keras_mnbab.backend import Budget, OutOfTime, computing, free_memory
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.graph.model import Model
from keras_mnbab.query import Query
from keras_mnbab.results import DEFAULT_TIMEOUT, TIMED_OUT, Result
from keras_mnbab.search.attack import Attack
from keras_mnbab.search.cheap_rungs import attack_all, attack_from_samples, bound_all, is_light
from keras_mnbab.search.extremes import Extremes
from keras_mnbab.search.input_search import InputSearch, has_few_inputs
from keras_mnbab.search.inquiry import Falsified, Inquiry
from keras_mnbab.search.neuron_search import REFINING_STEPS, NeuronSearch
from keras_mnbab.search.options import Options
from keras_mnbab.search.steps import Step
from keras_mnbab.search.translation import Networks
from keras_mnbab.search.verdict import Verdict

BATCH = 64
OUT_OF_MEMORY = "the search needs more than the memory limit"


class Engine:
    """Answers queries about one model."""

    def __init__(self, model: Model, options: Options):
        self.options, self._attack = options, cache(Attack)
        self.memory = options.memory_limit or free_memory() // 2
        with computing():
            self.networks = Networks(model, self.memory)
        self.batch = BATCH if is_light(self.networks.logits) else 1
        """How many queries the cheap rungs take at once."""

    @computing()
    def logits(self, x: np.ndarray) -> np.ndarray:
        """The outputs `[batch, outputs]`, each before its softmax or sigmoid head."""
        return self.networks.logits(np.asarray(x, float).T).T

    def decide(self, query: Query, timeout: float, spent: float = 0.0, proof: list[Step] | None = None) -> Result:
        """`spent` seconds of the timeout are already gone. The steps taken are added to `proof`."""
        return next(self._decide([query], timeout, spent, cheap=False, proof=proof))

    def decide_all(self, queries: Iterable[Query], timeout: float, cheap: bool = False) -> Iterator[Result]:
        """Results in order, with `timeout` for each. The cheap rungs take them in batches; `cheap` stops there."""
        waiting = iter(queries)
        while batch := list(itertools.islice(waiting, self.batch)):
            yield from self._decide(batch, timeout, 0.0, cheap)

    @computing()
    def output_bounds(self, lower: np.ndarray, upper: np.ndarray, timeout: float) -> Interval:
        """Bounds on the real outputs. The whole box is always bounded; `timeout` limits the branching after that."""
        inquiry, budget = Extremes(self.networks.real, (lower[:, None], upper[:, None])), Budget(memory=self.memory)
        bound_all([inquiry], is_light(inquiry.network), budget)
        search = self._neuron_search(inquiry, budget)
        try:
            search.bound(REFINING_STEPS)
        except MemoryError:
            with suppress(OutOfTime), budget.limited(max(timeout, DEFAULT_TIMEOUT)):
                bound_all([inquiry], True, budget)
            return inquiry.bounds
        with suppress(OutOfTime, MemoryError), budget.limited(timeout - budget.spent):
            budget.check()
            if has_few_inputs(inquiry):
                self._search(inquiry, budget)
            for _ in range(3):  # each end gets an equal share of the time, and then of what the others left
                for left, case in zip(range(len(inquiry.open), 0, -1), inquiry.open, strict=True):
                    budget.check()
                    with suppress(OutOfTime), budget.limited(budget.left / left):
                        search.prove(case)
        return inquiry.bounds

    def _decide(
        self, queries: Sequence[Query], timeout: float, spent: float, cheap: bool, proof: list[Step] | None = None
    ) -> Iterator[Result]:
        shared = Budget(len(queries) * (timeout - spent), memory=self.memory)
        with computing():
            verdicts = [Verdict(self.networks, query) for query in queries]
            verdicts[0].proof = proof
            for _, group in itertools.groupby(verdicts, lambda verdict: verdict.network):
                with suppress(OutOfTime):
                    self._screen(list(group), shared)
        spent += shared.spent / len(queries)
        for verdict in verdicts:
            yield self._finish(verdict, Budget(0 if cheap else timeout, spent, self.memory))

    def _screen(self, verdicts: list[Verdict], budget: Budget) -> None:
        for verdict in verdicts:
            with suppress(Falsified):
                verdict.offer(verdict.start)
        network, rng = verdicts[0].network, np.random.default_rng(self.options.seed)
        rungs = [partial(bound_all, substitute=is_light(network), budget=budget)]
        if self.options.attack:
            attack = partial(attack_all, attack=self._attack(network), starts=1, steps=10, rng=rng, budget=budget)
            rungs.insert(0 if is_light(network) and sum(network.widths[2:]) > 512 else 1, attack)  # the cheaper first
        for rung in rungs:
            if left := [verdict for verdict in verdicts if len(verdict.open)]:
                rung(left)

    @computing()
    def _finish(self, verdict: Verdict, budget: Budget) -> Result:
        verdict.watch(budget)
        try:
            if len(verdict.open):
                budget.check()
                self._search_within_memory(verdict, budget)
        except OutOfTime:
            return verdict.result(TIMED_OUT)
        except MemoryError:
            return verdict.result(OUT_OF_MEMORY)
        except Falsified:
            pass
        return verdict.result()

    def _search_within_memory(self, inquiry: Inquiry, budget: Budget) -> None:
        """Where the condensed system cannot fit, the attack and DeepPoly in chunks still can."""
        with suppress(MemoryError):
            self._search(inquiry, budget)
            return
        self._long_attack(inquiry, budget)
        if len(inquiry.open):
            bound_all([inquiry], True, budget)
        if len(inquiry.open):
            raise MemoryError

    def _search(self, inquiry: Inquiry, budget: Budget) -> None:
        if has_few_inputs(inquiry):
            self._long_attack(inquiry, budget)
            InputSearch(inquiry, budget, lambda part: self._neuron_search(part, budget).search()).search()
        else:
            self._neuron_search(inquiry, budget).search()

    def _neuron_search(self, inquiry: Inquiry, budget: Budget) -> NeuronSearch:
        return NeuronSearch(inquiry, self.options, budget, partial(self._long_attack, inquiry, budget))

    def _long_attack(self, inquiry: Inquiry, budget: Budget) -> None:
        if not self.options.attack or not len(inquiry.open):
            return
        rng, network = np.random.default_rng([self.options.seed, 1]), inquiry.network
        if has_few_inputs(inquiry):
            attack_from_samples(inquiry, self._attack(network), rng, budget)
        else:
            starts = int(np.clip(2**26 // network.work // len(inquiry.open), 2, 32))
            attack_all([inquiry], self._attack(network), starts, 40, rng, budget)
