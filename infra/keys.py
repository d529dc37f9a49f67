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
        names = filter(None, (keepers["address"], keepers.get("domain")))
        made = credentials.new_server_certificate(authority, names)
        return {"certificate": made.certificate, "private_key": made.private_key}

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        if credentials.needs_renewal(olds["certificate"], datetime.now(UTC)):
            return dynamic.DiffResult(changes=True, replaces=["certificate"])
        return super().diff(_id, olds, news)


class _Key(dynamic.Resource):
    """`_maker` makes it from `keepers` and `_inputs`. The first of its `_outputs` is secret."""

    _maker: type[_MadeOnce]
    _outputs: tuple[str, ...]
    _inputs: Mapping[str, pulumi.Input[str]] = {}

    def __init__(
        self,
        name: str,
        *,
        keepers: Keepers | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        props = {"keepers": keepers, **self._inputs, **dict.fromkeys(self._outputs)}
        secret = pulumi.ResourceOptions(additional_secret_outputs=[self._outputs[0]])
        super().__init__(self._maker(), name, props, pulumi.ResourceOptions.merge(opts, secret))


class SshKeyPair(_Key, module="tritonup", name="SshKeyPair"):
    """An Ed25519 key, in OpenSSH's formats."""

    _maker, _outputs = SshKeyPairProvider, ("private_key", "public_key")
    private_key: pulumi.Output[str]
    public_key: pulumi.Output[str]


class ApiKey(_Key, module="tritonup", name="ApiKey"):
    """The bearer key that clients send."""

    _maker, _outputs = ApiKeyProvider, ("value",)
    value: pulumi.Output[str]


class CertificateAuthority(_Key, module="tritonup", name="CertificateAuthority"):
    """A stack's own CA. Its key never leaves the state."""

    _maker, _outputs = CertificateAuthorityProvider, ("private_key", "certificate")
    certificate: pulumi.Output[str]
    private_key: pulumi.Output[str]


class ServerCertificate(_Key, module="tritonup", name="ServerCertificate"):
    """A host's certificate, which is issued again for a new address and before it expires."""

    _maker, _outputs = ServerCertificateProvider, ("private_key", "certificate")
    certificate: pulumi.Output[str]
    private_key: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        authority: CertificateAuthority,
        address: pulumi.Input[str],
        domain: str | None = None,
        keepers: Keepers | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        self._inputs = {"authority_key": authority.private_key}
        keepers = {**(keepers or {}), "authority": authority.certificate, "address": address}
        keepers |= {"domain": domain} if domain else {}
        super().__init__(name, keepers=keepers, opts=opts)
