"""One region of an AWS account, reached through boto3 with deadlines and readable failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from tritonup.aws import error_code, new_session
from tritonup.errors import DeployError, SettingsError, suggest

_CONFIG = Config(
    connect_timeout=10, read_timeout=60, retries={"mode": "standard", "max_attempts": 7}
)
_BAD_CREDENTIALS = ("ExpiredToken", "InvalidClientTokenId", "UnrecognizedClient", "SignatureDoes")
_SIGN_IN = "Sign in with `aws configure` or `aws sso login`, or set AWS_PROFILE."


class OtherAccountError(DeployError):
    """The credentials work, and are not those of the deployment's account."""


@dataclass(frozen=True)
class Account:
    """`profile` is the stack's `aws:profile`; without one, boto3 finds the credentials."""

    id: str
    region: str
    profile: str | None = None
    _clients: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def find(cls, region: str | None, profile: str | None = None) -> "Account":
        """The account that the credentials belong to."""
        with explained("find your AWS account"):
            session = new_session(region, profile)
            if not session.region_name:
                raise SettingsError("No AWS region is set. Run `pulumi config set region NAME`.")
            _require_known_region(session)
            caller = session.client("sts", config=_CONFIG).get_caller_identity()
        return cls(caller["Account"], session.region_name, profile)

    @cached_property
    def session(self) -> Any:
        with explained("find your AWS account"):
            return new_session(self.region, self.profile)

    def client(self, service: str) -> Any:
        if service not in self._clients:
            self._clients[service] = self.session.client(service, config=_CONFIG)
        return self._clients[service]

    @property
    def partition(self) -> str:
        special = {"cn-": "aws-cn", "us-gov-": "aws-us-gov"}
        return next((v for k, v in special.items() if self.region.startswith(k)), "aws")

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{self.region}:{self.id}:{resource}"

    def require_signed_in(self) -> None:
        """In another account, everything would seem to be gone."""
        with explained("find your AWS account"):
            current = self.client("sts").get_caller_identity()["Account"]
        if current != self.id:
            raise OtherAccountError(
                f"The deployment is in the AWS account {self.id}, and your credentials are for "
                f"{current}. {_SIGN_IN}"
            )


def _require_known_region(session: Any) -> None:
    partitions, region = session.get_available_partitions(), session.region_name
    known = [name for one in partitions for name in session.get_available_regions("sts", one)]
    if region not in known:
        raise SettingsError(
            f"`{region}` is not a region of AWS.{suggest(region, known)} Correct `region`. If AWS "
            "has only just opened it, upgrade boto3."
        )


def advice(error: Exception) -> str:
    """The error in words, with the next step where one is known."""
    code = error_code(error) if isinstance(error, ClientError) else ""
    text = f"{str(error).rstrip('.')}."
    if isinstance(error, NoCredentialsError) or code.startswith(_BAD_CREDENTIALS):
        return f"{text} {_SIGN_IN}"
    if code.startswith(("AccessDenied", "403")):
        return f"{text} `tritonup docs sagemaker` lists the permissions that you need."
    return text


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn boto3's errors into a `DeployError`. `doing` completes "Could not …"."""
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise DeployError(f"Could not {doing}. {advice(error)}") from None
