"""The errors that are particular to this package."""


class UnsupportedModelError(ValueError):
    """The model holds something that cannot be verified. The message names it and says what to do instead."""


class CertificateError(ValueError):
    """A certificate cannot be read, or does not show its verdict for this model and property."""
