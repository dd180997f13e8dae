"""Spends effort in rungs, cheapest first, and stops at the first that decides."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from keras_mnbab.backend import Clock, OutOfTime
from keras_mnbab.bounds.relaxations import Interval
from keras_mnbab.graph.model import Model
from keras_mnbab.query import Query
from keras_mnbab.results import TIMED_OUT, Result
from keras_mnbab.search import input_search, neuron_search
from keras_mnbab.search.attack import Attack
from keras_mnbab.search.cheap_rungs import attack_all, bound_all, is_light
from keras_mnbab.search.extremes import Extremes
from keras_mnbab.search.inquiry import Falsified, Inquiry
from keras_mnbab.search.neuron_search import NeuronSearch, log
from keras_mnbab.search.options import Options
from keras_mnbab.search.translation import Networks
from keras_mnbab.search.verdict import Verdict

BATCH = 64


class Engine:
    """Answers queries about one model. Overflow and NaN are silent here: they prove nothing."""

    def __init__(self, model: Model, options: Options):
        self.options, self._networks = options, Networks(model)
        self._attack = cache(Attack)
        self._batch = BATCH if is_light(self._networks.logits) else 1

    def logits(self, x: np.ndarray) -> np.ndarray:
        """The outputs `[batch, outputs]`, each before its softmax or sigmoid head."""
        return self._networks.logits(np.asarray(x, float).T).T

    def decide(self, query: Query, timeout: float, spent: float = 0.0) -> Result:
        """`spent` seconds of the timeout are already gone."""
        return next(self._decide([query], timeout, spent))

    def decide_all(self, queries: Iterable[Query], timeout: float) -> Iterator[Result]:
        """Results in order, with `timeout` for each. The cheap rungs take the queries in batches."""
        waiting = iter(queries)
        while batch := list(itertools.islice(waiting, self._batch)):
            yield from self._decide(batch, timeout, 0.0)

    @np.errstate(all="ignore")
    def output_bounds(self, lower: np.ndarray, upper: np.ndarray, timeout: float) -> Interval:
        """Bounds on the real outputs. The root is always bounded; `timeout` limits the branching after it."""
        inquiry, clock = Extremes(self._networks.real, (lower[:, None], upper[:, None])), Clock()
        bound_all([inquiry], is_light(inquiry.network), clock)
        search = NeuronSearch(inquiry, self.options, clock)
        if len(inquiry.open):
            search.bound(neuron_search.LADDER[-1])
        with suppress(OutOfTime), clock.limited(timeout - clock.spent):
            clock.check()
            self._descend([inquiry], 4, 30, clock)
            if input_search.suits(inquiry):
                input_search.InputSearch(inquiry, clock).search()
            for _ in range(3):
                for left, case in zip(range(len(inquiry.open), 0, -1), inquiry.open, strict=True):
                    clock.check()
                    with suppress(OutOfTime), clock.limited(clock.left / left):
                        search.prove(case)
        return inquiry.bounds

    def _decide(self, queries: Sequence[Query], timeout: float, spent: float) -> Iterator[Result]:
        shared = Clock(len(queries) * (timeout - spent))
        with np.errstate(all="ignore"):
            verdicts = [Verdict(self._networks, query) for query in queries]
            for _, group in itertools.groupby(verdicts, lambda verdict: verdict.network):
                with suppress(OutOfTime):
                    self._screen(list(group), shared)
        spent += shared.spent / len(queries)
        for verdict in verdicts:
            yield self._finish(verdict, Clock(timeout, spent))

    def _screen(self, verdicts: list[Verdict], clock: Clock) -> None:
        for verdict in verdicts:
            with suppress(Falsified):
                verdict.offer(verdict.start)
        bound_all([v for v in verdicts if len(v.open)], is_light(verdicts[0].network), clock)
        self._descend(verdicts, 1, 10, clock)

    def _descend(self, inquiries: Sequence[Inquiry], starts: int, steps: int, clock: Clock) -> None:
        if self.options.attack:
            rng, attack = np.random.default_rng([self.options.seed, starts]), self._attack(inquiries[0].network)
            attack_all([inquiry for inquiry in inquiries if len(inquiry.open)], attack, starts, steps, rng, clock)
            log("attack", f"{clock.spent:.2f}", inquiries[0].upper.min())

    @np.errstate(all="ignore")
    def _finish(self, verdict: Verdict, clock: Clock) -> Result:
        try:
            if len(verdict.open):
                clock.check()
                self._search(verdict, clock)
        except OutOfTime:
            return verdict.result(clock, TIMED_OUT)
        except Falsified:
            pass
        return verdict.result(clock)

    def _search(self, inquiry: Inquiry, clock: Clock) -> None:
        if input_search.suits(inquiry):
            self._descend([inquiry], 256, 30, clock)
            input_search.InputSearch(inquiry, clock).search()
            return
        search = NeuronSearch(inquiry, self.options, clock)
        for steps in neuron_search.LADDER:
            search.bound(steps)
            if not len(inquiry.open):
                return
        self._descend([inquiry], 16, 50, clock)
        for case in inquiry.open:
            search.prove(case)
