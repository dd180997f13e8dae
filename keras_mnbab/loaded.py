"""A model as it was at one version of its weights, for one choice of input shapes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from keras_mnbab.backend import Budget
from keras_mnbab.backend.clock import Clock
from keras_mnbab.certificates import checker
from keras_mnbab.certificates.certificate import Certificate
from keras_mnbab.certificates.demands import require
from keras_mnbab.evaluation.digests import model_digest
from keras_mnbab.graph.model import Source
from keras_mnbab.graph.sources import load
from keras_mnbab.packing import packed
from keras_mnbab.query import Query
from keras_mnbab.results import Result, Status
from keras_mnbab.search.engine import Engine
from keras_mnbab.search.options import Options
from keras_mnbab.search.steps import Step
from keras_mnbab.search.union import answer_all


class Loaded:
    def __init__(self, source: Source, version: object, shapes: list[tuple[int, ...]], options: Options):
        self.version, self.shapes, self.model = version, shapes, load(source, shapes)
        self.engine = Engine(self.model, options)

    @cached_property
    def _digest(self) -> str:
        return model_digest(self.model)

    def answer(self, queries: Sequence[Query], timeout: float, clock: Clock, certificate: bool) -> Result:
        """The verdict on all of the queries together, in the model's own terms."""
        if certificate not in (True, False):
            raise ValueError(f"`certificate` must be True or False. Received: {certificate!r}.")
        proofs: list[list[Step]] | None = [[] for _ in queries] if certificate else None
        digest = self._digest if certificate else ""
        result = answer_all(self.engine, queries, timeout, clock.spent, proofs)
        if proofs is not None and result.status != Status.UNKNOWN:
            steps = tuple(tuple(proof if result.status == Status.VERIFIED else ()) for proof in proofs)
            made = Certificate(digest, tuple(self.shapes), tuple(queries), steps, result.counterexample)
            result = replace(result, certificate=made)
        return packed(result, self.model.inputs)

    def check(self, certificate: Certificate, queries: Sequence[Query] | None) -> Status:
        require(certificate.model == self._digest, "it is about another model, or other weights")
        if queries is not None:
            require(certificate.is_about(queries), "it is about another property")
            certificate = replace(certificate, queries=tuple(queries))  # these know the formula before rounding
        return checker.check(self.engine.networks, certificate, Budget(memory=self.engine.memory))
