"""Reach a server by its URL and a key, without its project or its state."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import typer

from tritonup.client import HttpClient
from tritonup.client.errors import RefusedError
from tritonup.errors import InferenceError, TritonupError, UnreachableError, suggest
from tritonup.redaction import remember
from tritonup.text import decode

KEY_VARIABLE = "TRITONUP_API_KEY"
_GIVE_A_KEY = f"Put your key in {KEY_VARIABLE}, or name its file with --key-file."
_GET_THE_CA = "The stack's owner gets it with `pulumi stack output caCert`."
_MOST_BYTES = 4 << 20
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----", re.A)


@contextmanager
def connected(
    url: str, model: str, key_file: Path | None, ca_file: Path | None
) -> Iterator[HttpClient]:
    """A client of a server that has been seen to take the key, and to serve `model`."""
    url = _root(url)
    key, secure = _key(url, key_file), url.startswith("https:")
    if key and not (secure or _is_loopback(url)):
        raise typer.BadParameter("the key would travel in the clear, so write https://")
    with HttpClient(url, api_key=key, ca_cert=_authorities(ca_file) if secure else None) as client:
        try:
            served = client.models()
        except RefusedError as error:
            if error.status != 401:
                raise
            cause = "refuses this key. It may have been removed or rotated." if key else ""
            raise InferenceError(f"{url} {cause or 'needs a key.'} {_GIVE_A_KEY}") from None
        except UnreachableError as error:
            if "CERTIFICATE_VERIFY_FAILED" not in str(error) or "mismatch" in str(error):
                raise
            raise InferenceError(
                f"This computer does not trust the certificate of {url}. Name the stack's CA with "
                f"--ca-file or SSL_CERT_FILE. {_GET_THE_CA}"
            ) from None
        if model not in served:
            raise InferenceError(
                f"{url} does not serve `{model}`, only {', '.join(served) or 'nothing'}."
                + suggest(model, served)
            )
        yield client


def _root(given: str) -> str:
    """From `httpUrl` or `openaiBaseUrl`. No message quotes it, since it may hold a key."""
    try:
        parts = urlsplit(text if "://" in (text := given.strip()) else f"https://{text}")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", text):
        raise typer.BadParameter("--url takes an address such as https://203.0.113.7:8000")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise typer.BadParameter(f"--url takes no login and no query. {_GIVE_A_KEY}")
    return f"{parts.scheme}://{parts.netloc.lower()}{re.sub(r'(/v[12])?/*$', '', parts.path)}"


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _key(url: str, file: Path | None) -> str | None:
    if file:
        # Its name is not shown, in case the key itself was written there.
        place, key = "The --key-file", _read(file, "the --key-file")
    elif key := os.environ.get(KEY_VARIABLE, ""):
        place = KEY_VARIABLE
    elif os.environ.get("OPENAI_BASE_URL", "").rstrip("/") == f"{url}/v1":
        # As after `tritonup env`. With any other base URL, this key is for somebody else.
        place, key = "OPENAI_API_KEY", os.environ.get("OPENAI_API_KEY", "")
    if not (key or file):
        return None
    if (key := key.strip()) == "[secret]":
        raise TritonupError(f"{place} holds `[secret]`. Ask Pulumi again with --show-secrets.")
    if not re.fullmatch(r"[\w.~+/=-]{1,4096}", key, re.ASCII):
        raise TritonupError(f"{place} must hold one key, and nothing else, not even quotes.")
    remember([key])
    return key


def _authorities(file: Path | None) -> str | None:
    place = f"--ca-file {file}"
    if not file:
        if not (named := os.environ.get("SSL_CERT_FILE")):
            return None
        file, place = Path(named), f"SSL_CERT_FILE ({named})"
    found = "\n".join(_CERTIFICATE.findall(_read(file, place)))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=found)
    except (ssl.SSLError, ValueError):
        raise TritonupError(f"{place} holds no certificate in PEM. {_GET_THE_CA}") from None
    return found


def _read(file: Path, place: str) -> str:
    try:
        with file.open("rb") as opened:
            content = opened.read(_MOST_BYTES + 1)
        if len(content) <= _MOST_BYTES:
            return decode(content)
        cause = "it is far too large"
    except OSError as error:
        cause = str(error.strerror).lower()
    except UnicodeDecodeError:
        cause = "it is not text"
    raise TritonupError(f"Cannot read {place}: {cause}. Name another file.")
