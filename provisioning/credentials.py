"""Make a stack's keys and certificates."""

from __future__ import annotations

import ipaddress
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from tritonup.lazy import LazyModule

if TYPE_CHECKING:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519
else:
    x509 = LazyModule("cryptography.x509")
    hashes = LazyModule("cryptography.hazmat.primitives.hashes")
    serialization = LazyModule("cryptography.hazmat.primitives.serialization")
    ec = LazyModule("cryptography.hazmat.primitives.asymmetric.ec")
    ed25519 = LazyModule("cryptography.hazmat.primitives.asymmetric.ed25519")


_AUTHORITY_LIFE = timedelta(days=7300)
_SERVER_LIFE = timedelta(days=820)  # Apple's systems refuse more than 825 days.
_RENEW_BEFORE = timedelta(days=180)
_CLOCK_SKEW = timedelta(days=1)
_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


@dataclass(frozen=True)
class KeyPair:
    """An SSH key, in OpenSSH's formats."""

    private: str = field(repr=False)
    public: str


@dataclass(frozen=True)
class Certified:
    """A certificate and its key, as PEM."""

    certificate: str
    private_key: str = field(repr=False)


def new_key_pair() -> KeyPair:
    """An Ed25519 key."""
    key = ed25519.Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    return KeyPair(private.decode(), public.decode())


def new_api_key() -> str:
    """256 random bits. The prefix lets people and scanners tell what it is."""
    return f"tritonup_{secrets.token_hex(32)}"


def new_authority() -> Certified:
    """A CA that can sign servers, but no other CA."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"tritonup CA {secrets.token_hex(4)}")
    draft = (
        _draft(name, name, key, _AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage("key_cert_sign", "crl_sign"), critical=True)
    )
    return _certified(draft.sign(key, hashes.SHA256()), key)


def new_server_certificate(authority: Certified, addresses: Iterable[str]) -> Certified:
    """A certificate for these names or addresses, and for loopback, where tunnels end."""
    issuer = x509.load_pem_x509_certificate(authority.certificate.encode())
    signer = serialization.load_pem_private_key(authority.private_key.encode(), password=None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    names = map(_general_name, dict.fromkeys([*addresses, "localhost", "127.0.0.1", "::1"]))
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    purposes = x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH])
    draft = (
        _draft(_name("tritonup gateway"), issuer.subject, key, _SERVER_LIFE)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage("digital_signature"), critical=True)
        .add_extension(purposes, critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(signed_by, critical=False)
    )
    return _certified(draft.sign(signer, hashes.SHA256()), key)


def needs_renewal(certificate: str, now: datetime) -> bool:
    """Whether a server's certificate is in its last half year."""
    expiry = x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc
    return expiry - now < _RENEW_BEFORE


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_SKEW,
        not_valid_after=now + life,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _usage(*allowed: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{usage: usage in allowed for usage in _USAGES})


def _general_name(address: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(address))
    except ValueError:
        return x509.DNSName(address)


def _certified(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Certified:
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    public = certificate.public_bytes(serialization.Encoding.PEM)
    return Certified(public.decode(), private.decode())
