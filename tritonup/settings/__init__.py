"""A stack's settings: one class for each target, with each key's type, bounds and meaning."""

from tritonup.settings.base import Settings
from tritonup.settings.parse import parse_settings

__all__ = ["Settings", "parse_settings"]
