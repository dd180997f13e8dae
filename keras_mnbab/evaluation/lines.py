"""The lines of a results file, each a JSON object: a header, and then a record for each attempt."""

import json
import math
from typing import Any

import numpy as np

from keras_mnbab import __version__
from keras_mnbab.evaluation.digests import digest, model_digest
from keras_mnbab.evaluation.tasks import Attempt
from keras_mnbab.graph.model import Layout, Model, Port
from keras_mnbab.packing import typed
from keras_mnbab.results import Result, Status
from keras_mnbab.robustness import Neighbourhoods
from keras_mnbab.search.options import Options

FORMAT = "keras-mnbab results"
VERSION = 1

Line = dict[str, Any]

_NUMBER, _OR_NULL = int | float, int | float | None
_RESULT_TYPES: dict[str, Any] = {
    "status": str,
    "counterexample": object,
    "lower_bound": _OR_NULL,
    "upper_bound": _OR_NULL,
    "subproblems": int,
    "seconds": _NUMBER,
    "reason": str,
    "history": list,
}
_RECORD_TYPES: dict[str, Any] = {"index": int, "correct": bool, "allowed": _OR_NULL, **_RESULT_TYPES}


def encode(line: Line) -> bytes:
    return json.dumps(_plain(line), allow_nan=False).encode() + b"\n"


def header(model: Model, near: Neighbourhoods, options: Options) -> Line:
    ports = [{"name": port.name, "shape": port.shape, "dtype": port.dtype.name} for port in model.inputs.ports]
    return {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "samples": len(near.x),
        "digests": {
            "model": model_digest(model),
            "data set": digest([near.x, near.labels]),
            "epsilon": digest([near.radius]),
            "clip": digest([near.low, near.high]),
        },
        "epsilon": _brief(near.radius),
        "clip": [_brief(near.low), _brief(near.high)],
        "options": {name: repr(value) if callable(value) else value for name, value in vars(options).items()},
        "inputs": ports,
        "structure": model.inputs.structure,
    }


def inputs_of(header: Line) -> Layout:
    ports = (Port(port["name"], tuple(port["shape"]), np.dtype(port["dtype"])) for port in header["inputs"])
    return Layout(tuple(ports), header["structure"])


def record(attempt: Attempt, correct: bool) -> Line:
    values = {name: getattr(attempt.result, name) for name in _RESULT_TYPES}
    return {"index": attempt.position, "correct": correct, "allowed": attempt.allowed, **values}


def attempt_of(record: Line, inputs: Layout, samples: range) -> Attempt:
    if not all(isinstance(record[name], kind) for name, kind in _RECORD_TYPES.items()):
        raise ValueError("A field of the record has the wrong type.")
    if record["index"] not in samples:
        raise ValueError("The record is for no sample of the data set.")
    values = {name: record[name] for name in _RESULT_TYPES}
    values["status"] = Status(record["status"])
    values["lower_bound"], values["upper_bound"] = _bounds(record["lower_bound"], record["upper_bound"])
    values["history"] = tuple((seconds, *_bounds(lower, upper)) for seconds, lower, upper in record["history"])
    if record["counterexample"] is not None:
        parts = zip(inputs.unpack(record["counterexample"]), inputs.ports, strict=True)
        values["counterexample"] = typed([np.reshape(part, port.shape) for part, port in parts], inputs)
    allowed = math.inf if record["allowed"] is None else record["allowed"]
    return Attempt(record["index"], Result(**values), allowed)


def _bounds(lower: float | None, upper: float | None) -> tuple[float, float]:
    return -math.inf if lower is None else lower, math.inf if upper is None else upper


def _brief(values: np.ndarray) -> np.ndarray:
    return values[0] if np.all(values == values[0]) else values


def _plain(value: Any) -> Any:
    """`value` in JSON's types. JSON has no infinity, so that becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
