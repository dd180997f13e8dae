"""Keras computes on the CPU whenever its numbers matter: a GPU would round float32 products to TensorFloat-32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras


@contextmanager
def on_cpu() -> Iterator[None]:
    """Places the operations of the block on the CPU, at full precision. It affects only this thread."""
    if keras.backend.backend() == "jax":
        import jax

        with jax.default_device(jax_cpu()), jax.default_matmul_precision("highest"):
            yield
    else:
        with keras.device("cpu:0"):
            yield


def jax_cpu() -> Any:
    import jax

    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise ValueError("Keras models are replayed on JAX's CPU device. Add `cpu` to JAX_PLATFORMS.") from error
