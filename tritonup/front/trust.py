"""A file of the certificates that a client trusts: those that it did, and a stack's CA."""

import hashlib
import os
import re
import ssl
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from requests.utils import DEFAULT_CA_BUNDLE_PATH

from tritonup.errors import TritonupError
from tritonup.paths import state_dir

VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
"""For httpx, aiohttp and curl; for requests; for Node. The first two replace all other roots."""

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", re.A)
_MARK = "# The CA of a tritonup stack"


def write_bundle(ca_cert: str) -> Path:
    """It is named for its content, so it never changes under a program that runs."""
    # The user's own files too, which may hold the CA of a company's proxy.
    system = ssl.get_default_verify_paths().openssl_cafile
    roots = _read([DEFAULT_CA_BUNDLE_PATH, system, *filter(None, map(os.environ.get, VARIABLES))])
    text = "\n".join([*roots, _MARK, ca_cert.strip(), ""])
    try:
        path = state_dir() / "trust" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.pem"
        path.parent.mkdir(exist_ok=True)
        pending = path.with_suffix(f".{os.getpid()}")
        pending.write_text(text, encoding="ascii")
        pending.replace(path)
    except OSError as error:
        raise TritonupError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return path


def _read(files: Iterable[str]) -> list[str]:
    found = []
    for file in files:
        with suppress(OSError):
            # An earlier bundle's stack is not trusted again.
            text = Path(file).read_text(encoding="ascii", errors="replace").partition(_MARK)[0]
            found += _CERTIFICATE.findall(text)
    return list(dict.fromkeys(found))
