"""Bring a host to serve a release, over SSH: observe, plan, apply."""

import tritonup  # noqa: F401  It keeps the old import paths working.
