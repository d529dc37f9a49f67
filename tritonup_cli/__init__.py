"""The `tritonup` command."""

import tritonup  # noqa: F401  It keeps the old import paths working.
