"""A verdict's evidence, tied to one model and one property."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_mnbab.certificates import file
from keras_mnbab.certificates.demands import require, require_fit
from keras_mnbab.certificates.file import Property, Witness
from keras_mnbab.errors import CertificateError
from keras_mnbab.query import Case, Query
from keras_mnbab.search.steps import Step


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """What `Verifier.check` needs to confirm a verdict without searching.

    Attributes:
        model: The SHA-256 digest of what the model computes.
        shapes: The shape of each input.
        queries: The property: each box, with the cases that must not be met in it.
        proofs: For each query, the steps that rule its cases out. They are empty if there is a `witness`.
        witness: A flat input that breaks the property, or None.
    """

    model: str
    shapes: tuple[tuple[int, ...], ...]
    queries: tuple[Query, ...]
    proofs: tuple[tuple[Step, ...], ...]
    witness: np.ndarray | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        records: list[Any] = [] if self.witness is None else [Witness(self.witness)]
        for query, proof in zip(self.queries, self.proofs, strict=True):
            records += [_stated(query), *proof]
        file.write(Path(path), file.Contents(self.model, self.shapes, records))

    def is_about(self, queries: Sequence[Query]) -> bool:
        pairs = zip(map(_stated, self.queries), map(_stated, queries), strict=False)
        return len(queries) == len(self.queries) and all(all(map(np.array_equal, *pair)) for pair in pairs)

    def shapes_for(self, declared: Sequence[tuple[int | None, ...]]) -> list[tuple[int, ...]]:
        """`shapes`, if they suit both the boxes and a model that declares these."""
        require(list(map(len, self.shapes)) == list(map(len, declared)), "it is about a model with other inputs")
        sizes = zip(itertools.chain(*self.shapes), itertools.chain(*declared), strict=True)
        require(
            [size > 0 and wanted in (None, size) for size, wanted in sizes], "it is about a model with other inputs"
        )
        require_fit([len(query.lower) == sum(map(math.prod, self.shapes)) for query in self.queries])
        return list(self.shapes)

    def __repr__(self) -> str:
        kind = f"a proof in {sum(map(len, self.proofs)):,} steps" if self.witness is None else "a counterexample"
        widest = max((np.max(query.upper - query.lower, initial=0) for query in self.queries), default=0)
        cases = sum(len(query.cases) for query in self.queries)
        return f"Certificate({kind}; boxes={len(self.queries)}, widest side={widest:.4g}, unsafe cases={cases})"


def load_certificate(path: str | os.PathLike[str]) -> Certificate:
    """Reads what `Certificate.save` wrote. Nothing in the file is run, and nothing is checked but its form.

    Raises:
        CertificateError: The file is not a certificate, is damaged, or is past a limit.
    """
    try:
        model, shapes, records = file.read(Path(path))
        witness = records.pop(0).x if records and isinstance(records[0], Witness) else None
        queries: list[Query] = []
        proofs: list[list[Step]] = []
        for record in records:
            if isinstance(record, Property):
                queries.append(_query(record))
                proofs.append([])
            elif proofs and not isinstance(record, Witness):
                proofs[-1].append(record)
            else:
                raise CertificateError("its records are out of order")
    except CertificateError as error:
        raise CertificateError(f"{os.fspath(path)} cannot be read as a certificate: {error}.") from None
    return Certificate(model, shapes, tuple(queries), tuple(map(tuple, proofs)), witness)


def _stated(query: Query) -> Property:
    counts = np.array([len(case.offsets) for case in query.cases], int)
    fields = [np.concatenate(field) for field in zip(*query.cases, strict=True)]
    return Property(query.logits, query.lower, query.upper, counts, *(fields or (np.zeros((0, 0)), [], [])))


def _query(stated: Property) -> Query:
    logits, lower, upper, counts, *fields = stated
    if len(lower) != len(upper) or (counts < 1).any() or {len(field) for field in fields} != {sum(counts.tolist())}:
        raise CertificateError("its property's sizes do not add up")
    ends = np.cumsum(counts)
    cases = (Case(*(field[end - count : end] for field in fields)) for count, end in zip(counts, ends, strict=True))
    return Query(lower, upper, tuple(cases), bool(logits))
