"""Ask Hugging Face whether a token may read a file, without downloading it."""

from dataclasses import dataclass
from urllib.parse import quote, urljoin

import requests

PUBLIC_HUB = "https://huggingface.co"
SECONDS = 5
_MOST_REDIRECTS = 3


class NoAnswer(Exception):
    """The Hub was not reached, or something else answered in its place."""


@dataclass(frozen=True)
class Refusal:
    status: int
    code: str
    """The Hub's name for it, such as `GatedRepo`. Some have none."""
    message: str


def ask(endpoint: str, repository: str, revision: str, file: str, token: str) -> Refusal | None:
    """None if the file can be read. Anybody may list a gated model, so only a file tells."""
    path = f"{repository}/resolve/{quote(revision, safe='')}/{quote(file)}"
    url = f"{endpoint.rstrip('/')}/{path}"
    for _ in range(_MOST_REDIRECTS + 1):
        reply = _head(url, token)
        onward = reply.headers.get("Location", "")
        # A renamed repository leads to a path on the Hub. Any other redirect leads to the file.
        moved = reply.is_redirect and "X-Repo-Commit" not in reply.headers
        if not (moved and onward.startswith("/") and not onward.startswith("//")):
            return _refusal(reply)
        url = urljoin(url, onward)
    raise NoAnswer("it redirects in a circle")


def _head(url: str, token: str) -> requests.Response:
    # As a plain header, the token would lose to an entry in ~/.netrc.
    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    # The library's own words would quote the address, which may hold a password.
    try:
        return requests.head(url, auth=sign if token else None, timeout=SECONDS)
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
