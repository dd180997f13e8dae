"""Replaying on a CPU what TensorFlow's own kernels run only on a GPU, such as a channels-first convolution."""

import re
from collections.abc import Callable
from typing import Any


def or_by_xla(plain: Callable[..., Any], compiled: Callable[..., Any]) -> Callable[..., Any]:
    """`plain`, or `compiled` once a kernel has asked for channels last. Which ones do depends on the CPU."""
    import tensorflow as tf

    chosen = plain

    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal chosen
        try:
            return chosen(*args, **kwargs)
        except tf.errors.OpError as error:
            if chosen is compiled or not re.search("NHWC|NDHWC", error.message):
                raise
        chosen = compiled
        return chosen(*args, **kwargs)

    return run
