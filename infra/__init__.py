"""The Pulumi program: one component for each target."""

import tritonup  # noqa: F401  It keeps the old import paths working.
