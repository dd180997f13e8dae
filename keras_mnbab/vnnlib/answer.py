"""A result in the words of the file that asked: VNN-COMP's for version 1, the standard's for version 2."""

import itertools

import numpy as np

from keras_mnbab.results import TIMED_OUT, Result, Status
from keras_mnbab.vnnlib.declarations import Declarations


def verdict(result: Result, version: int = 1) -> str:
    """`unsat`, `sat`, `unknown`, or the version's word for a timeout."""
    if result.status != Status.UNKNOWN:
        return "unsat" if result.status == Status.VERIFIED else "sat"
    if result.reason != TIMED_OUT:
        return "unknown"
    return "timeout" if version == 1 else "timed-out"


def witness(declared: Declarations, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> str:
    """The assignment that follows `sat`, from an array for each input and output. Numbers read back exactly."""
    tensors = declared.inputs + declared.outputs
    flat = np.concatenate(inputs + outputs, axis=None, dtype=np.float64)
    values = (np.format_float_positional(value, trim="0") for value in flat)
    if declared.version == 1:
        pairs = (f"({name} {value})" for name, value in zip(declared.names(tensors), values, strict=True))
        return "(" + "\n ".join(pairs) + ")"
    lines = []
    for tensor in tensors:
        lines += [f"{tensor.name} real [{','.join(map(str, tensor.shape))}]", *itertools.islice(values, tensor.size)]
    return "\n".join(lines)
