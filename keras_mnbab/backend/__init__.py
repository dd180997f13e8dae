"""The only place that knows one array library from another.

The mathematics is written once, as functions of `xp`, an `Ops`, and of records of arrays. A `Device` runs such
functions: `HOST` eagerly in NumPy, which is quickest for small arrays, and `accelerator()` compiled by TensorFlow.
"""

from functools import cache

from keras_mnbab.backend.clock import Clock, OutOfTime, one_off
from keras_mnbab.backend.device import HOST, NUMPY, Array, Device, Ops, map_arrays

__all__ = ["HOST", "NUMPY", "Array", "Clock", "Device", "Ops", "OutOfTime", "accelerator", "map_arrays", "one_off"]


@cache
def accelerator() -> Device:
    with one_off():
        from keras_mnbab.backend.tensorflow import TensorFlowDevice

        return TensorFlowDevice()
