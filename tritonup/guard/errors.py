"""The guard's errors."""

from tritonup.errors import TritonupError


class GuardError(TritonupError):
    """The guard refuses something, or cannot do its work."""


class LedgerError(GuardError):
    """A deployment's tags cannot be read."""


class ForeignError(GuardError):
    """A resource lacks the tags of the deployment that it was taken for."""


class CredentialsError(GuardError):
    """The cloud refuses the credentials, and will do so again."""


class ElsewhereError(GuardError):
    """The credentials are not those of the team or account in which a deployment was made."""


class ClosedRegionError(GuardError):
    """The account has not opted in to a region, or the credentials are wrong."""


class MonthUsedError(GuardError):
    """Too little is left of `monthlyBudgetUsd`."""
