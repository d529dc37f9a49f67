"""One HTTP request, with the standard library alone and a deadline for the whole of it."""

import http.client
import queue
import threading
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

_MOST_BYTES = 32 << 20
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class NoAnswerError(Exception):
    """The message never holds the URL, which can be a secret."""


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    """With names in lower case."""
    body: bytes


def request(
    method: str,
    url: str,
    *,
    timeout: float,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
) -> Response:
    """Return the answer, whatever its status. Redirects, which leak tokens, are not followed."""
    outcome: queue.SimpleQueue[Response | NoAnswerError] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            sent = {"User-Agent": "tritonup", **(headers or {})}
            prepared = urllib.request.Request(url, body, sent, method=method)
            with _opener(url).open(prepared, timeout=timeout) as answer:
                received = {name.lower(): value for name, value in answer.headers.items()}
                outcome.put(Response(answer.status, received, answer.read(_MOST_BYTES)))
        except OSError as error:
            outcome.put(NoAnswerError(str(getattr(error, "reason", error))))
        except (ValueError, http.client.HTTPException) as error:
            outcome.put(NoAnswerError(type(error).__name__))

    # A socket's timeout bounds neither the name lookup nor an answer that trickles in.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        result = outcome.get(timeout=timeout)
    except queue.Empty:
        raise NoAnswerError(f"no answer in {timeout:.0f} s") from None
    if isinstance(result, NoAnswerError):
        raise result
    return result


def _opener(url: str) -> urllib.request.OpenerDirector:
    parts = urlsplit(url)
    opener = urllib.request.OpenerDirector()
    if parts.hostname not in _LOOPBACK:
        opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    if parts.scheme == "https":  # It loads every trusted certificate.
        opener.add_handler(urllib.request.HTTPSHandler())
    opener.add_handler(urllib.request.UnknownHandler())
    return opener
