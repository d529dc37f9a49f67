"""DigitalOcean's API, as far as the guard needs it."""

import json
import os
import re
import time
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from tritonup.guard import web
from tritonup.guard.clock import CloudClock
from tritonup.guard.errors import CredentialsError, GuardError

DEFAULT_URL = "https://api.digitalocean.com"
TOKEN_VARIABLES = ("DIGITALOCEAN_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN")
_NEW_TOKEN = "Make one at https://cloud.digitalocean.com/account/api/tokens."
_REQUEST_SECONDS = 15
_MOST_PAGES = 500

Json = dict[str, Any]
_Api = TypeVar("_Api", bound="DigitalOceanApi")  # A droplet's Python 3.10 has no `Self`.


class DigitalOceanError(GuardError):
    """`status` is the HTTP status, or `None` when no answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class BadTokenError(DigitalOceanError, CredentialsError):
    """There is no token, or DigitalOcean does not know it."""


class ScopeError(DigitalOceanError, CredentialsError):
    """The token is valid, but may not make this call."""


class DigitalOceanApi:
    """A call is retried for `patience` seconds on 429, and if idempotent on 5xx and silence."""

    def __init__(self, token: str, url: str | None = None, *, patience: float = 60) -> None:
        self._token = token.strip()
        if not re.fullmatch(r"[!-~]+", self._token):
            raise BadTokenError(f"The DigitalOcean token is empty or garbled. {_NEW_TOKEN}")
        self.url = (url or DEFAULT_URL).rstrip("/")
        self._patience, self._clock = patience, CloudClock()

    @classmethod
    def from_environment(
        cls: type[_Api], token: str | None = None, url: str | None = None, *, patience: float = 60
    ) -> _Api:
        """With the variables that Pulumi's provider reads, for what is not given."""
        token = token or next(filter(None, map(os.environ.get, TOKEN_VARIABLES)), None)
        if not token:
            raise BadTokenError(f"DIGITALOCEAN_TOKEN is not set to an API token. {_NEW_TOKEN}")
        return cls(token, url or os.environ.get("DIGITALOCEAN_API_URL"), patience=patience)

    def now(self) -> float:
        """The time by DigitalOcean's clock, once it has answered any call."""
        return self._clock.now()

    def call(
        self, method: str, path: str, body: Json | None = None, *, idempotent: bool = True
    ) -> Json:
        deadline = time.monotonic() + self._patience
        pause = 0.25
        while True:
            try:
                response = self._send(method, path, body)
            except web.NoAnswerError as silence:
                error = DigitalOceanError(
                    f"DigitalOcean's API at {self.url} does not answer: {silence}."
                )
                wait = pause
            else:
                self._clock.set(response.headers.get("date"))
                content = _content(response)
                if response.status // 100 == 2 and content is not None:
                    return content
                error = _refusal(f"{method} {path.partition('?')[0]}", response.status, content)
                if response.status // 100 in (3, 4) and response.status != 429:
                    raise error
                wait = max(pause, _asked_wait(response, self.now()))
            left = deadline - time.monotonic()
            if left <= 0 or not (idempotent or error.status == 429):
                raise error
            time.sleep(min(wait, left))
            pause = min(pause * 2, 8)

    def listing(self, path: str, key: str, **query: str) -> list[Json]:
        """The items of every page."""
        items: list[Json] = []
        for page in range(1, _MOST_PAGES + 1):
            content = self.call("GET", f"{path}?{urlencode(dict(query, page=page, per_page=200))}")
            items += content.get(key) or []
            if not ((content.get("links") or {}).get("pages") or {}).get("next"):
                return items
        raise DigitalOceanError(f"DigitalOcean's list {path} has more than {_MOST_PAGES} pages.")

    def droplets(self) -> list[Json]:
        """Every droplet. Those with a GPU are in a listing of their own."""
        gpus = self.listing("/v2/droplets", "droplets", type="gpus")
        both = gpus + self.listing("/v2/droplets", "droplets")
        return list({droplet["id"]: droplet for droplet in both}.values())

    def droplet(self, droplet_id: int) -> Json | None:
        """`None` means that DigitalOcean itself says that there is no such droplet."""
        content = self._unless_gone("GET", f"/v2/droplets/{int(droplet_id)}")
        if content is not None and not isinstance(content.get("droplet"), dict):
            raise DigitalOceanError(f"{self.url} does not answer as DigitalOcean's API does.")
        return None if content is None else dict(content["droplet"])

    def create_droplet(self, body: Json) -> Json:
        """After an error with no status or a 5xx, the droplet may exist all the same."""
        content = self.call("POST", "/v2/droplets", body, idempotent=False)
        if not isinstance(content.get("droplet"), dict):
            raise DigitalOceanError(f"{self.url} does not answer as DigitalOcean's API does.")
        return dict(content["droplet"])

    def delete_droplet(self, droplet_id: int) -> None:
        """Ask for the deletion. `droplets.delete` matches the tag first, and confirms."""
        self._unless_gone("DELETE", f"/v2/droplets/{int(droplet_id)}")

    def tags(self) -> list[str]:
        """The account's tags, which outlive the droplets that had them."""
        return [tag["name"] for tag in self.listing("/v2/tags", "tags")]

    def has_tag(self, name: str) -> bool:
        try:
            self.call("GET", f"/v2/tags/{name}")
        except DigitalOceanError as error:
            if error.status != 404:
                raise
            return False
        return True

    def create_tag(self, name: str) -> None:
        self.call("POST", "/v2/tags", {"name": name})

    def tag_droplet(self, droplet_id: int, name: str) -> None:
        self.create_tag(name)
        resource = {"resource_id": str(droplet_id), "resource_type": "droplet"}
        self.call("POST", f"/v2/tags/{quote(name, safe=':')}/resources", {"resources": [resource]})

    def delete_tag(self, name: str) -> None:
        """Delete the tag, which takes it off whatever has it."""
        self._unless_gone("DELETE", f"/v2/tags/{quote(name, safe=':')}")

    def sizes(self) -> list[Json]:
        return self.listing("/v2/sizes", "sizes")

    def regions(self) -> list[str]:
        return [region["slug"] for region in self.listing("/v2/regions", "regions")]

    def month_to_date_usd(self) -> float:
        """The whole account's usage, which can be a day old."""
        content = self.call("GET", "/v2/customers/my/balance")
        this_month = time.strftime("%Y-%m", time.gmtime(self.now()))
        if str(content.get("generated_at") or this_month) < this_month:
            return 0.0  # The figure is still last month's.
        try:
            return float(content["month_to_date_usage"])
        except (KeyError, TypeError, ValueError):
            raise DigitalOceanError("DigitalOcean's balance has no month-to-date usage.") from None

    def _send(self, method: str, path: str, body: Json | None) -> web.Response:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        url = self.url + path
        return web.request(method, url, headers=headers, body=data, timeout=_REQUEST_SECONDS)

    def _unless_gone(self, method: str, path: str) -> Json | None:
        try:
            return self.call(method, path)
        except _NotFoundError:
            return None


class _NotFoundError(DigitalOceanError):
    """DigitalOcean's own 404, and not that of a proxy or of a mistyped address."""


def _content(response: web.Response) -> Json | None:
    if response.status == 204:
        return {}
    try:
        content = json.loads(response.body)
    except ValueError:
        return None
    return content if isinstance(content, dict) else None


def _refusal(call: str, status: int, content: Mapping[str, Any] | None) -> DigitalOceanError:
    if status == 401:
        return BadTokenError(
            f"DigitalOcean does not accept the token: it is mistyped, expired or revoked. "
            f"{_NEW_TOKEN}",
            status,
        )
    said = str((content or {}).get("message", "no reason given"))[:300]
    answered = f"DigitalOcean answered `{call}` with {status}: {said}"
    if status == 403:  # It is also the answer to an account that has an unpaid bill.
        lacks = f"The DigitalOcean token lacks the scope for `{call}`."
        return ScopeError(lacks if "not authorized" in said else answered, status)
    kind = _NotFoundError if status == 404 and content and "id" in content else DigitalOceanError
    return kind(answered, status)


def _asked_wait(response: web.Response, now: float) -> float:
    """The seconds that a rate limit asks for."""
    headers = response.headers
    try:
        if "retry-after" in headers:
            return int(headers["retry-after"])
        if headers.get("ratelimit-remaining") == "0":
            return int(headers["ratelimit-reset"]) - now
    except (KeyError, ValueError):
        pass
    return 0
