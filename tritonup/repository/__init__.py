"""Read a Triton model repository and cut releases from it."""

from tritonup.repository.model import Model
from tritonup.repository.release import Release, build_release

__all__ = ["Model", "Release", "build_release"]
