"""The only place that knows one array library from another.

The mathematics is written once, as functions of `xp`, an `Ops`, and of records of arrays. A `Device` runs such
functions: `HOST` eagerly in NumPy, and `accelerator()` compiled by TensorFlow or JAX. `device_for` chooses.
"""

from keras_mnbab.backend.budget import Budget, computing, free_memory
from keras_mnbab.backend.choice import accelerator, device_for
from keras_mnbab.backend.clock import OutOfTime
from keras_mnbab.backend.device import HOST, NUMPY, Array, Device, Ops
from keras_mnbab.backend.lanes import in_lanes, lanes, share_cores
from keras_mnbab.backend.records import arrays_of, joined, map_arrays, side_by_side, take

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
    "device_for",
    "free_memory",
    "in_lanes",
    "joined",
    "lanes",
    "map_arrays",
    "share_cores",
    "side_by_side",
    "take",
]
