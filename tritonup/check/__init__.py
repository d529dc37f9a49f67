"""Find the mistakes in a model repository, without running any of it."""

from tritonup.check.run import Outcome, check_deployment, check_repository
from tritonup.repository.findings import Finding

__all__ = ["Finding", "Outcome", "check_deployment", "check_repository"]
