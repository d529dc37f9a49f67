"""A host's public certificate, as a resource. Its provider's import path is in users' state."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pulumi
from pulumi import dynamic

from infra.dynamic import Props, Provider, changed, plain_errors, report
from provisioning import public_certificate
from provisioning.connection import Access, HostKeyError, HostUnreachableError, connect
from provisioning.public_certificate import PublicCertificate
from tritonup.settings.certificate import LETS_ENCRYPT
from tritonup.settings.guard import GuardSettings
from tritonup.settings.host import HostSettings

_UPDATES_ON = (
    *("access", "machineId", "address", "port", "publicCertificate", "notifyUrl"),
    *("recipe", "drift"),
)
_URLS = ("httpUrl", "grpcUrl", "metricsUrl")
_WAIT_SECONDS, _GLANCE_SECONDS = 20, 5


def gateway_props(settings: HostSettings, ca_cert: pulumi.Output[str]) -> dict[str, Any]:
    """For the resource that runs the gateway. `caCert` covers each certificate that it may show."""
    if settings.certificate != "public":
        return {"caCert": ca_cert}
    roots = public_certificate.roots(settings.acme_root or "")
    return {"caCert": pulumi.Output.concat(ca_cert, roots), "publicCertificate": _asked(settings)}


def obtain(
    name: str,
    settings: HostSettings,
    host: Mapping[str, Any],
    outputs: Mapping[str, pulumi.Output[Any]],
    opts: pulumi.ResourceOptions,
) -> Mapping[str, pulumi.Output[Any]]:
    """Add the certificate, if the stack asks for one, and return the `outputs` that then apply.

    `host` has `access`, `machineId`, `address` and `rented`. `opts` must depend on the gateway.
    """
    if settings.certificate != "public":
        return outputs
    webhook = settings.notify_url if isinstance(settings, GuardSettings) else None
    props = {
        **host,
        "port": settings.port,
        "publicCertificate": _asked(settings),
        "notifyUrl": pulumi.Output.secret(webhook.get_secret_value().strip() if webhook else ""),
        "recipe": public_certificate.digest(),
    }
    served = HostCertificate(f"{name}-public-certificate", props, opts).served
    if not settings.domain:
        return outputs
    # Until then the domain may lead to another server, which must get no key.
    port, domain = settings.port, settings.domain
    urls = (
        f"https://{domain}:{port}",
        f"{domain}:{port + 1}",
        f"https://{domain}:{port + 2}/metrics",
    )
    chosen = {
        key: pulumi.Output.all(served, url, outputs[key]).apply(lambda of: of[1 if of[0] else 2])
        for key, url in zip(_URLS, urls, strict=True)
    }
    return {**outputs, **chosen}


class HostCertificate(dynamic.Resource, module="tritonup", name="HostCertificate"):
    """Certbot and its timer on a host. Deleting it stops the renewals."""

    served: pulumi.Output[bool]

    def __init__(self, name: str, props: Mapping[str, Any], opts: pulumi.ResourceOptions) -> None:
        secret = pulumi.ResourceOptions(additional_secret_outputs=["notifyUrl"])
        super().__init__(CertificateProvider(), name, {**props, "served": None}, opts.merge(secret))


class CertificateProvider(Provider):
    """Never replaced: a former host is deleted or cleaned as a whole."""

    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), _ensure(props))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Never raises, since that would block `destroy`. The gateway's resource reports that."""
        with suppress(Exception), connect(_access(props), timeout=_GLANCE_SECONDS) as remote:
            found = public_certificate.status(remote)
            if not found:
                drift = "The server has stopped renewing its public certificate."
            elif found.served and not props.get("served"):
                drift = f"The server now has its public certificate for {found.name}."
            else:
                drift = found.problem or ""
            return dynamic.ReadResult(id_, {**props, "drift": drift})
        return dynamic.ReadResult(id_, props)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        if olds.get("drift"):
            report(f"Drift: {olds['drift']}")
        return dynamic.DiffResult(changes=bool(changed(olds, news, _UPDATES_ON)))

    @plain_errors
    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_ensure(news))

    @plain_errors
    def delete(self, _id: str, props: Props) -> None:
        # Nothing here may keep `destroy` from a server that bills, and the claim cleans any other.
        try:
            with connect(_access(props), timeout=_GLANCE_SECONDS) as remote:
                public_certificate.remove(remote)
        except (HostKeyError, HostUnreachableError):
            pass
        except Exception as error:
            report(f"Warning: {error}")


def _asked(settings: HostSettings) -> dict[str, str]:
    directory = settings.acme_directory or LETS_ENCRYPT
    asked = {"directory": directory, "domain": settings.domain, "root": settings.acme_root}
    return {key: value for key, value in asked.items() if value}


def _access(props: Props) -> Access:
    return Access.from_props(props["access"])


def _ensure(props: Props) -> Props:
    wanted = PublicCertificate.from_props(props)
    assert wanted
    with connect(_access(props), wait=_WAIT_SECONDS, report=report) as remote:
        found = public_certificate.ensure(
            remote,
            wanted,
            port=int(props["port"]),
            rented=bool(props.get("rented")),
            notify_url=props.get("notifyUrl") or None,
            report=report,
        )
    return {**props, "served": found.served, "drift": ""}
