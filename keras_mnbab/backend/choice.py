"""Which device does the work. Importing a back end takes seconds, so it waits until there is something to gain."""

import ctypes
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from keras_mnbab.backend.clock import one_off
from keras_mnbab.backend.device import HOST, Device
from keras_mnbab.quiet import quietly


def device_for(long_work: bool) -> Device:
    """A GPU if there is one. On a CPU, only TensorFlow in bfloat16 beats NumPy, and only on long work."""
    name = _back_end()
    if (name in sys.modules or _has_cuda()) and not accelerator().is_cpu:
        return accelerator()
    return accelerator() if long_work and name == "tensorflow" and _has_quick_bfloat16() else HOST


@cache
def accelerator() -> Device:
    with one_off(), quietly():
        if _back_end() == "jax":
            from keras_mnbab.backend.jax import JaxDevice

            return JaxDevice()
        from keras_mnbab.backend.tensorflow import TensorFlowDevice

        return TensorFlowDevice(_has_quick_bfloat16())


@cache
def _has_quick_bfloat16() -> bool:
    """It doubles the speed of products, given the instructions and oneDNN, which Linux then has on by default."""
    if sys.platform != "linux" or os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() in ("0", "false"):
        return False
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


@cache
def _back_end() -> str:
    """JAX if that is Keras's back end or there is no TensorFlow."""
    keras = sys.modules.get("keras")
    name = keras.config.backend() if keras else os.environ.get("KERAS_BACKEND")
    return "jax" if name == "jax" or not find_spec("tensorflow") else "tensorflow"


@cache
def _has_cuda() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False
