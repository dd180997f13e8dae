"""Starts TensorFlow without its banner."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_lock = threading.RLock()


@contextmanager
def quietly() -> Iterator[None]:
    """Wraps code that may import and start TensorFlow. If that is imported already, its logging is left as it is.

    TensorFlow's native code writes to descriptor 2 before it reads its log level, so inside the block that
    descriptor leads nowhere. Keep the block short: it would hide the message of a crash too.
    """
    if "tensorflow" in sys.modules or not find_spec("tensorflow"):
        yield
        return
    with _lock, _no_stderr():
        chosen = _LOG_LEVEL in os.environ
        os.environ.setdefault(_LOG_LEVEL, "3")
        try:
            yield
        finally:
            if not chosen and "tensorflow" not in sys.modules:
                del os.environ[_LOG_LEVEL]


@contextmanager
def _no_stderr() -> Iterator[None]:
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "wb") as real, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(real.fileno(), 2)
