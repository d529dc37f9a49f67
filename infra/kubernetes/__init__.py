"""The `kubernetes` target: a Deployment in a cluster that the user already has."""

from tritonup.targets.kubernetes import require_extra

require_extra()
