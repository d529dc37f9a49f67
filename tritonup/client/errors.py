"""Failures of a request, told apart by what the caller should do next."""

from tritonup.errors import InferenceError, UnreachableError
from tritonup.redaction import redact


class RefusedError(InferenceError):
    """The server answered with an error. `status` is its HTTP status, or 0 if none is known."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(redact(message))  # A model's error may quote its `env`.
        self.status = status


class UndecodableError(InferenceError):
    """Triton answered with a tensor that does not match its own description."""


class TooSlowError(UnreachableError):
    """The server took the request, and did not answer in time."""
