"""Settings of the certificate that a gateway shows."""

import re
import ssl
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from tritonup.settings.base import Settings

LETS_ENCRYPT = "https://acme-v02.api.letsencrypt.org/directory"

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = re.compile(rf"(?=.{{,253}}$)({_LABEL}\.)+(?=[a-z]){_LABEL}")
_NOT_PUBLIC = re.compile(
    r"(\.(arpa|corp|example|home|internal|invalid|lan|local|localdomain|localhost|test)"
    r"|(^|\.)example\.(com|net|org))$"
)
_DIRECTORY = re.compile(r"https://[A-Za-z0-9.-]+(:[0-9]+)?(/[A-Za-z0-9._~%+/-]*)?")
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


class CertificateSettings(Settings):
    """The stack's own CA, or a public one."""

    certificate: Literal["private", "public"] = Field(
        default="private",
        description="`public` gets a certificate that every client trusts from Let's Encrypt, and "
        "accepts its subscriber agreement. See [certificates](../guides/certificates.md).",
    )
    domain: str | None = Field(
        default=None,
        description="The name in a public certificate, which you point at the server. "
        "Without it, the certificate is for a rented server's address.",
    )
    acme_directory: str | None = Field(
        default=None, description="The directory URL of another ACME service than Let's Encrypt."
    )
    acme_root: str | None = Field(
        default=None,
        description="The root certificates of `acmeDirectory`, as PEM text: "
        "`pulumi config set acmeRoot < root.pem`.",
    )

    @field_validator("domain")
    @classmethod
    def _domain_name(cls, value: str | None) -> str | None:
        if value is None:
            return None
        name = value.strip().removesuffix(".").lower()
        if not value.strip().isascii():
            raise ValueError("must be in ASCII. Write an international name in its xn-- form")
        if not _DOMAIN.fullmatch(name):
            raise ValueError(
                "must be one whole name, such as llm.example.com: no address, https://, port or *"
            )
        return name

    @field_validator("acme_directory")
    @classmethod
    def _directory_url(cls, value: str | None) -> str | None:
        if value is not None and not _DIRECTORY.fullmatch(value.strip()):
            raise ValueError("must be an https URL with no login, query or space in it")
        return value and value.strip()

    @field_validator("acme_root")
    @classmethod
    def _certificates(cls, value: str | None) -> str | None:
        if value is None:
            return None
        # Only the certificates, since the text becomes part of the output `caCert`.
        found = "".join(f"{one}\n" for one in _PEM.findall(value.replace("\r", "")))
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=found)
        except (ssl.SSLError, ValueError):
            raise ValueError(
                "must be a certificate's PEM text, not its path. Run "
                "`pulumi config set acmeRoot < root.pem`"
            ) from None
        return found

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        for name in ("domain", "acme_directory", "acme_root"):
            if getattr(self, name) and self.certificate != "public":
                raise ValueError(
                    f"`{to_camel(name)}` is only for a public certificate. Run `pulumi config set "
                    f"certificate public`, or `pulumi config rm {to_camel(name)}`"
                )
        if bool(self.acme_directory) != bool(self.acme_root):
            raise ValueError("`acmeDirectory` and `acmeRoot` need each other. Set both, or neither")
        if self.domain and not self.acme_directory and _NOT_PUBLIC.search(self.domain):
            raise ValueError(
                f"Let's Encrypt issues no certificate for {self.domain}, which is a reserved or "
                "private name. Set `domain` to a name of yours in the public DNS"
            )
        return self
