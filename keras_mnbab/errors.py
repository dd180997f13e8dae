"""The errors that are particular to this package."""


class UnsupportedModelError(ValueError):
    """The model holds something that cannot be verified. The message names it and says what to do instead."""
