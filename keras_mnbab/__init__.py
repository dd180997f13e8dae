"""A complete neural-network verifier for Keras and TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from keras_mnbab.errors import CertificateError, UnsupportedModelError
from keras_mnbab.results import Interrupted, Report, Result, Status

if TYPE_CHECKING:
    from keras_mnbab.callbacks import VerificationCallback
    from keras_mnbab.certificates.certificate import Certificate, load_certificate
    from keras_mnbab.evaluation.journal import load_report
    from keras_mnbab.radius import Curve, Radius
    from keras_mnbab.verifier import Verifier

__version__ = "0.1.0"
__all__ = [
    "Certificate",
    "CertificateError",
    "Curve",
    "Interrupted",
    "Radius",
    "Report",
    "Result",
    "Status",
    "UnsupportedModelError",
    "VerificationCallback",
    "Verifier",
    "load_certificate",
    "load_report",
]

# Importing these takes a while.
_LAZY = {
    "Certificate": "certificates.certificate",
    "Curve": "radius",
    "Radius": "radius",
    "VerificationCallback": "callbacks",
    "Verifier": "verifier",
    "load_certificate": "certificates.certificate",
    "load_report": "evaluation.journal",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
