"""The only place that knows one array library from another.

The mathematics is written once, as functions of `xp`, an `Ops`, and of records of arrays. A `Device` runs such
functions: `HOST` eagerly in NumPy, which is quickest for small arrays, and `accelerator()` through TensorFlow or JAX.
"""

import os
import sys
from functools import cache
from importlib.util import find_spec

from keras_mnbab.backend.budget import Budget, computing, free_memory
from keras_mnbab.backend.clock import OutOfTime, one_off
from keras_mnbab.backend.device import HOST, NUMPY, Array, Device, Ops
from keras_mnbab.backend.lanes import in_lanes, lanes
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
    "in_lanes",
    "joined",
    "lanes",
    "map_arrays",
    "side_by_side",
    "take",
]


@cache
def accelerator() -> Device:
    """JAX if that is Keras's back end or there is no TensorFlow, and else TensorFlow."""
    keras = sys.modules.get("keras")
    name = keras.config.backend() if keras else os.environ.get("KERAS_BACKEND")
    with one_off(), quietly():
        if name == "jax" or not find_spec("tensorflow"):
            from keras_mnbab.backend.jax import JaxDevice

            return JaxDevice()
        from keras_mnbab.backend.tensorflow import TensorFlowDevice

        return TensorFlowDevice()
