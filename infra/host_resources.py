"""The dynamic resources of a `TritonHost`. The providers' import paths are in users' state."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any

import pulumi
from pulumi import dynamic

from infra import host_changes
from infra.dynamic import Props, Provider, changed, plain_errors, report
from provisioning import host_claim, layout
from provisioning.connection import (
    Access,
    HostKeyError,
    HostUnreachableError,
    LoginError,
    Remote,
    connect,
)
from provisioning.host_status import host_status
from provisioning.remote import GatedError
from tritonup.errors import DeployError

_SERVER_SECRETS = ["env", "apiKey", "apiKeys", "certificateKey", "versions"]
_OWN_WAIT_SECONDS = 20
_GLANCE_SECONDS = 5


class HostClaim(dynamic.Resource, module="tritonup", name="HostClaim"):
    """Our share of the user's own host. Deleting it removes all that we put there."""

    def __init__(self, name: str, props: Mapping[str, Any], opts: pulumi.ResourceOptions) -> None:
        super().__init__(ClaimProvider(), name, dict(props), opts)


class HostServer(dynamic.Resource, module="tritonup", name="HostServer"):
    """A release that is proven on a host."""

    PUBLISHED = ("httpUrl", "grpcUrl", "metricsUrl", "apiKey", "caCert", "release", "engines")

    def __init__(self, name: str, props: Mapping[str, Any], opts: pulumi.ResourceOptions) -> None:
        secret = pulumi.ResourceOptions(additional_secret_outputs=_SERVER_SECRETS)
        everything = {**dict.fromkeys(self.PUBLISHED), **props}
        super().__init__(ServerProvider(), name, everything, opts.merge(secret))


class ClaimProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        token = secrets.token_hex(8)
        with connect(_access(props), wait=_OWN_WAIT_SECONDS, report=report) as remote:
            host_claim.claim(remote, host_claim.Claim(props["owner"], token, props["stack"]))
        return dynamic.CreateResult(token, props)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return _diff(olds, news, ["access"])

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(news)

    @plain_errors
    def delete(self, id_: str, props: Props) -> None:
        try:
            with connect(_access(props), wait=_GLANCE_SECONDS) as remote:
                _vacate(remote, id_)
        except (GatedError, HostKeyError, LoginError) as error:
            raise DeployError(
                f"{error}\n`destroy` logs in as the last `pulumi up` did. To give the host up "
                f"instead, run `sudo bash {layout.UNINSTALL}` there, and `pulumi stack rm --force`."
            ) from None
        except HostUnreachableError as error:
            report(
                f"Warning: {error} Nothing was removed from it. If it comes back, it serves "
                f"again until you run `sudo bash {layout.UNINSTALL}` there."
            )


class ServerProvider(Provider):
    """Its delete does nothing: the claim cleans the user's host, and a rented one vanishes."""

    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), _deploy({}, props))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Never raises, since that would block `destroy`. The update that follows raises."""
        try:
            found = host_status(_access(props)).status
        except HostUnreachableError:
            # A rented host may have been deleted. Its target asks the cloud, and warns if not.
            if not props.get("rented"):
                report(no_answer(props["address"]))
            return dynamic.ReadResult(id_, props)
        except Exception as error:
            return dynamic.ReadResult(id_, {**props, "drift": str(error) or repr(error)})
        return dynamic.ReadResult(id_, host_changes.refreshed(props, found))

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        result = _diff(olds, news, host_changes.KEYS)
        if not result.replaces and (words := host_changes.in_words(olds, news)):
            report(words)
        return result

    @plain_errors
    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_deploy(olds, news))


def no_answer(host: str) -> str:
    """The warning of a refresh."""
    return f"Warning: {host} does not answer over SSH, so tritonup could not check what it serves."


def _vacate(remote: Remote, token: str) -> None:
    report(f"Removing tritonup from {remote.route.hostname}")
    try:
        host_claim.vacate(remote, token)
    except HostUnreachableError as error:
        # The host was there a moment ago, so another `destroy` can finish the job.
        raise DeployError(str(error)) from None


def _diff(olds: Props, news: Props, keys: Iterable[str]) -> dynamic.DiffResult:
    replaces = changed(olds, news, ["machineId"])
    return dynamic.DiffResult(bool(replaces or changed(olds, news, keys)), replaces)


def _access(props: Props) -> Access:
    return Access.from_props(props["access"])


def _deploy(olds: Props, news: Props) -> Props:
    from infra.host_deploy import deploy_props  # Slow to import, and most runs change nothing.

    return deploy_props(olds, news)
