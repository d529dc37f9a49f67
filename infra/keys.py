"""Keys that are made once, and then kept in the state as secrets."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import pulumi
from pulumi import dynamic

from infra.dynamic import Props, Provider, changed
from provisioning import credentials

Keepers = Mapping[str, pulumi.Input[Any]]


class _MadeOnce(Provider):
    """Replaced when a keeper changes, and never updated."""

    def make(self, props: Props) -> Props:
        raise NotImplementedError

    def create(self, props: Props) -> dynamic.CreateResult:
        outs = {"keepers": props.get("keepers"), **self.make(props)}
        return dynamic.CreateResult(secrets.token_hex(8), outs)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        replaces = changed(olds, news, ["keepers"])
        return dynamic.DiffResult(changes=bool(replaces), replaces=replaces)


class SshKeyPairProvider(_MadeOnce):
    def make(self, props: Props) -> Props:
        pair = credentials.new_key_pair()
        return {"private_key": pair.private, "public_key": pair.public}


class ApiKeyProvider(_MadeOnce):
    def make(self, props: Props) -> Props:
        return {"value": credentials.new_api_key()}


class CertificateAuthorityProvider(_MadeOnce):
    def make(self, props: Props) -> Props:
        made = credentials.new_authority()
        return {"certificate": made.certificate, "private_key": made.private_key}


class ServerCertificateProvider(_MadeOnce):
    def make(self, props: Props) -> Props:
        keepers = props["keepers"]
        authority = credentials.Certified(keepers["authority"], props["authority_key"])
        made = credentials.new_server_certificate(authority, [keepers["address"]])
        return {"certificate": made.certificate, "private_key": made.private_key}

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        if credentials.needs_renewal(olds["certificate"], datetime.now(UTC)):
            return dynamic.DiffResult(changes=True, replaces=["certificate"])
        return super().diff(_id, olds, news)


def _keeping_secret(output: str, opts: pulumi.ResourceOptions | None) -> pulumi.ResourceOptions:
    secret = pulumi.ResourceOptions(additional_secret_outputs=[output])
    return pulumi.ResourceOptions.merge(opts, secret)


class SshKeyPair(dynamic.Resource, module="tritonup", name="SshKeyPair"):
    """An Ed25519 key, in OpenSSH's formats."""

    private_key: pulumi.Output[str]
    public_key: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        keepers: Keepers | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        props = {"keepers": keepers, "private_key": None, "public_key": None}
        super().__init__(SshKeyPairProvider(), name, props, _keeping_secret("private_key", opts))


class ApiKey(dynamic.Resource, module="tritonup", name="ApiKey"):
    """The bearer key that clients send."""

    value: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        keepers: Keepers | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        props = {"keepers": keepers, "value": None}
        super().__init__(ApiKeyProvider(), name, props, _keeping_secret("value", opts))


class CertificateAuthority(dynamic.Resource, module="tritonup", name="CertificateAuthority"):
    """A stack's own CA. Its key never leaves the state."""

    certificate: pulumi.Output[str]
    private_key: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        keepers: Keepers | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        props = {"keepers": keepers, "certificate": None, "private_key": None}
        opts = _keeping_secret("private_key", opts)
        super().__init__(CertificateAuthorityProvider(), name, props, opts)


class ServerCertificate(dynamic.Resource, module="tritonup", name="ServerCertificate"):
    """A host's certificate, which is issued again for a new address and before it expires."""

    certificate: pulumi.Output[str]
    private_key: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        authority: CertificateAuthority,
        address: pulumi.Input[str],
        keepers: Keepers | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        props = {
            "keepers": {**(keepers or {}), "authority": authority.certificate, "address": address},
            "authority_key": authority.private_key,
            "certificate": None,
            "private_key": None,
        }
        opts = _keeping_secret("private_key", opts)
        super().__init__(ServerCertificateProvider(), name, props, opts)
