"""Ask Hugging Face whether a token may read a file. Only a JSON file is downloaded."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urljoin

from tritonup.lazy import LazyModule

if TYPE_CHECKING:
    import requests
    import urllib3
else:
    requests, urllib3 = LazyModule("requests"), LazyModule("urllib3")

PUBLIC_HUB = "https://huggingface.co"
SECONDS = 5
_MOST_REDIRECTS = 4
_MOST_BYTES = 2**20


class NoAnswer(Exception):
    """The Hub was not reached, or something else answered in its place."""


@dataclass(frozen=True)
class Refusal:
    status: int
    code: str
    """The Hub's name for it, such as `GatedRepo`. Some have none."""
    message: str


@dataclass(frozen=True)
class Content:
    """That of a JSON file."""

    value: Any


def ask(
    endpoint: str, repository: str, revision: str, file: str, token: str
) -> Refusal | Content | None:
    """None if the file can be read, but not as JSON.

    Anybody may list a gated model, so only a file tells.
    """
    path = f"{repository}/resolve/{quote(revision, safe='')}/{quote(file)}"
    url, method = f"{endpoint.rstrip('/')}/{path}", "GET" if file.endswith(".json") else "HEAD"
    for _ in range(_MOST_REDIRECTS + 1):
        with _request(method, url, token) as reply:
            onward = reply.headers.get("Location", "")
            # The token goes only to paths on the Hub: a renamed repository's, or a small file's.
            on_hub = reply.is_redirect and onward.startswith("/") and not onward.startswith("//")
            if not on_hub or (method == "HEAD" and "X-Repo-Commit" in reply.headers):
                return _refusal(reply) or _content(reply)
        url = urljoin(url, onward)
    raise NoAnswer("it redirects in a circle")


def _content(reply: requests.Response) -> Content | None:
    with suppress(OSError, ValueError, RecursionError, urllib3.exceptions.HTTPError):
        if reply.status_code == 200:
            return Content(json.loads(reply.raw.read(_MOST_BYTES, decode_content=True)))
    return None


def _request(method: str, url: str, token: str) -> requests.Response:
    # As a plain header, the token would lose to an entry in ~/.netrc.
    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    # The library's own words would quote the address, which may hold a password.
    try:
        return requests.request(
            method,
            url,
            auth=sign if token else None,
            timeout=SECONDS,
            allow_redirects=False,
            stream=True,
        )
    except requests.Timeout:
        raise NoAnswer(f"no answer in {SECONDS} s") from None
    except requests.exceptions.SSLError:
        raise NoAnswer("its certificate is not trusted") from None
    except ValueError:
        raise NoAnswer("HF_ENDPOINT is not a web address") from None
    except OSError:
        raise NoAnswer("no connection") from None


def _refusal(reply: requests.Response) -> Refusal | None:
    if reply.ok:
        return None
    code, message = (reply.headers.get(f"X-Error-{part}", "") for part in ("Code", "Message"))
    # A proxy's or a mirror's own refusal has neither header, and says nothing about the model.
    if reply.status_code not in (401, 403, 404) or not (code or message):
        raise NoAnswer(f"it answered with status {reply.status_code}")
    return Refusal(reply.status_code, code, message)
