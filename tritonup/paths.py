"""Where tritonup keeps files on this computer."""

from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """Downloads and environments, which are made again when missing."""
    return platformdirs.user_cache_path("tritonup", ensure_exists=True)


def state_dir() -> Path:
    """The releases and logs of local servers."""
    return platformdirs.user_state_path("tritonup", ensure_exists=True)
