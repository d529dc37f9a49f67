"""The guard's errors."""

from tritonup.errors import TritonupError


class GuardError(TritonupError):
    """The guard refuses something, or cannot do its work."""


class LedgerError(GuardError):
    """A deployment's tags cannot be read."""


class ForeignError(GuardError):
    """A resource lacks the tags of the deployment that it was taken for."""
