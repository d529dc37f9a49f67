"""The names that test hosts resolve to the rig, and the authority that they trust for them."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.rig.cache import cached, put

APT, PIP = "apt.rig.test", "pip.rig.test"
REGISTRY, TOOLKIT, HUB = "nvcr.io", "nvidia.github.io", "huggingface.co"
NAMES = (APT, PIP, REGISTRY, TOOLKIT, HUB)


def certificates() -> Path:
    """A folder with `ca.crt`, and `server.pem` for all the names. The CA key is not kept."""
    return cached("certificates", [NAMES], _build)


def _build(folder):
    pem, now = serialization.Encoding.PEM, datetime.now(UTC)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string("CN=tritonup test rig")

    def sign(subject, public, *extensions):
        builder = x509.CertificateBuilder(
            issuer, subject, public, x509.random_serial_number(),
            now - timedelta(days=30), now + timedelta(days=3650),
        )  # fmt: skip
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(pem)

    ca = sign(issuer, ca_key.public_key(), x509.BasicConstraints(ca=True, path_length=0))
    names = x509.SubjectAlternativeName([x509.DNSName(name) for name in NAMES])
    server = sign(x509.Name.from_rfc4514_string(f"CN={APT}"), key.public_key(), names)
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    put(folder / "ca.crt", ca)
    put(folder / "server.pem", server + private, 0o600)
