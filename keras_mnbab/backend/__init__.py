"""The only place that knows one array library from another.

The mathematics is written once, as functions of `xp`, an `Ops`, and of records of arrays. A `Device` runs such
functions: `HOST` eagerly in NumPy, which is quickest for small arrays, and `accelerator()` compiled by TensorFlow.
"""

from functools import cache

from keras_mnbab.backend.budget import Budget, computing, free_memory
from keras_mnbab.backend.clock import OutOfTime, one_off
from keras_mnbab.backend.device import HOST, NUMPY, Array, Device, Ops
from keras_mnbab.backend.records import arrays_of, joined, map_arrays, side_by_side, take
from keras_mnbab.quiet import quietly

__all__ = [
    "HOST",
    "NUMPY",
    "Array",
    "Budget",
    "Device",
    "Ops",
    "OutOfTime",
    "accelerator",
    "arrays_of",
    "computing",
    "free_memory",
    "joined",
    "map_arrays",
    "side_by_side",
    "take",
]


@cache
def accelerator() -> Device:
    with one_off(), quietly():
        from keras_mnbab.backend.tensorflow import TensorFlowDevice

        return TensorFlowDevice()
