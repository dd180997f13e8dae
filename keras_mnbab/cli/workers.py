"""The executors behind `--workers` and `--scheduler`."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

from keras_mnbab.backend import free_memory, share_cores
from keras_mnbab.cli.common import silence


def memory_share(limit: int | None, workers: int) -> int:
    """Each local worker's part of the limit, which by default is half of what is free."""
    return max((limit or free_memory() // 2) // workers, 1)


@contextmanager
def local_pool(workers: int) -> Iterator[Executor]:
    """Fresh processes that divide the cores. On leaving, they are stopped at once, even in the middle of a search."""
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (workers,)) as pool:
        try:
            yield pool
        finally:
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask: install this package with its `[dask]` extra.") from None
    with Client(address, set_as_default=False) as client:
        yield client.get_executor()


def _start_worker(workers: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is the parent's to handle.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(share_cores(workers)))
    silence()
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
