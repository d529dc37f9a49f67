"""Find the mistakes in a model repository, without running any of it."""

from tritonup.check.run import CheckResult, check_deployment, check_repository
from tritonup.repository.findings import Finding

Outcome = CheckResult  # Its name in version 1.

__all__ = ["CheckResult", "Finding", "Outcome", "check_deployment", "check_repository"]
