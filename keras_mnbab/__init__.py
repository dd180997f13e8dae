"""A complete neural-network verifier for Keras and TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.results import Interrupted, Report, Result, Status

if TYPE_CHECKING:
    from keras_mnbab.evaluation.journal import load_report
    from keras_mnbab.verifier import Verifier

__version__ = "0.1.0"
__all__ = ["Interrupted", "Report", "Result", "Status", "UnsupportedModelError", "Verifier", "load_report"]

_LAZY = {"Verifier": "verifier", "load_report": "evaluation.journal"}  # Importing these takes a while.


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
