"""Find a model's best batching settings by trying them on its live server."""

from tritonup.errors import TritonupError


class TuneError(TritonupError):
    """A model cannot be tuned, or its server could not be put back."""
