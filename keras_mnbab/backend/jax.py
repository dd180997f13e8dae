"""JAX as a device. It compiles for fixed shapes, so sizes are rounded up to a few, and programs are kept on disk."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from keras_mnbab.backend.device import Array, CompilingDevice, Ops
from keras_mnbab.backend.records import T, arrays_of, filled, map_arrays


class JaxOps(Ops):
    abs = staticmethod(jnp.abs)
    clip = staticmethod(jnp.clip)
    concat = staticmethod(jnp.concatenate)
    exp = staticmethod(jnp.exp)
    maximum = staticmethod(jnp.maximum)
    minimum = staticmethod(jnp.minimum)
    reshape = staticmethod(jnp.reshape)
    round = staticmethod(jnp.rint)
    shape = staticmethod(jnp.shape)
    sign = staticmethod(jnp.sign)
    transpose = staticmethod(jnp.transpose)
    where = staticmethod(jnp.where)
    zeros_like = staticmethod(jnp.zeros_like)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype)

    def relu(self, x: Array) -> Array:
        return jnp.maximum(x, 0)

    def rsqrt(self, x: Array) -> Array:
        return jax.lax.rsqrt(x)

    def scatter(self, x: Array, index: Array, size: Array) -> Array:
        return jnp.zeros((size, x.shape[-1]), x.dtype).at[index].add(x)

    def loop(self, body: Callable[[Array, T], T], steps: Array, state: T) -> T:
        return jax.lax.fori_loop(0, steps.astype("int32"), lambda i, old: body(i.astype("float32"), old), state)


class JaxDevice(CompilingDevice):
    """Float64 is turned on only within each call. Whole numbers that stand alone are sizes, and are compiled in."""

    xp = JaxOps()

    def __init__(self) -> None:
        super().__init__()
        self.is_cpu = jax.default_backend() == "cpu"
        self._shapes: list[Sequence[int]] = []

    def rounded(self, size: int) -> int:
        """Padding costs a GPU little, and compiling costs it more."""
        return _power_above(size, 2 if self.is_cpu else 4)

    def padded(self, sizes: Sequence[int]) -> Sequence[int]:
        """The smallest shape already in use that holds these sizes without much waste, or else a new one."""
        room = [_power_above(size + size // 8, 2) for size in sizes]
        most = (1.5 if self.is_cpu else 8) * sum(room[1:]) + 256
        fitting = (
            shape
            for shape in self._shapes
            if len(shape) == len(sizes) and np.less_equal(sizes, shape).all()
            if shape[0] <= 4 * sizes[0] and sum(shape[1:]) <= most
        )
        if (shape := min(fitting, key=sum, default=None)) is None:
            self._shapes.append(shape := [sizes[0], *room[1:]])
        return shape

    def put(self, record: T) -> T:
        with jax.enable_x64(True):
            return map_arrays(lambda x: jax.device_put(x) if isinstance(x, np.ndarray) else x, record)

    def overwrite(self, array: Array, rows: np.ndarray, values: Array) -> Array:
        with jax.enable_x64(True):
            return _overwrite(array, rows, values)

    def _signature(self, array: Array) -> Any:
        return int(array) if _is_size(array) else (array.dtype, array.shape)

    def _compile(self, function: Callable[..., T], records: tuple[Any, ...]) -> Callable[..., T]:
        like, sizes = map_arrays(lambda _: 0, records), [i for i, x in enumerate(arrays_of(records)) if _is_size(x)]
        traced = jax.jit(lambda *arrays: function(self.xp, *filled(like, arrays)), static_argnums=sizes)
        with jax.enable_x64(True), _on_disk():
            compiled = traced.lower(*arrays_of(records)).compile()

        def run(*arrays: Array) -> T:
            with jax.enable_x64(True):
                return compiled(*(x for x in arrays if not _is_size(x)))

        return run

    def _is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, jax.errors.JaxRuntimeError) and "RESOURCE_EXHAUSTED" in str(error)


@partial(jax.jit, donate_argnums=0)
def _overwrite(array: Array, rows: Array, values: Array) -> Array:
    return array.at[rows].set(values)


def _power_above(size: int, base: int) -> int:
    return size and next(base**power for power in itertools.count(3) if base**power >= size)


def _is_size(x: Array) -> bool:
    return isinstance(x, np.integer)


@contextmanager
def _on_disk() -> Iterator[None]:
    """JAX's own cache, for our programs alone. A folder that the user has given JAX is used as it is."""
    if jax.config.values["jax_compilation_cache_dir"]:
        yield
        return
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keras-mnbab"
    ours = {"jax_compilation_cache_dir": str(folder), "jax_persistent_cache_min_compile_time_secs": 0}
    theirs = {name: jax.config.values[name] for name in ours}
    try:
        _configure(ours)
        yield
    finally:
        _configure(theirs)


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
