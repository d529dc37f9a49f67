"""What all routes of the stand-in DigitalOcean share: errors, scopes, pages and times."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlencode

ERROR_IDS = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    409: "conflict",
    422: "unprocessable_entity",
    429: "too_many_requests",
}
# DigitalOcean demands these of every token that creates, changes or deletes droplets.
WITH_DROPLETS = tuple(
    f"{kind}:read"
    for kind in ("droplet", "regions", "sizes", "image", "snapshot", "actions", "vpc")
)
ROUTES: list[tuple[str, re.Pattern, tuple[str, ...], Callable]] = []


class ApiError(Exception):
    def __init__(self, status: int, message: str, headers=None):
        self.status, self.headers = status, headers or {}
        self.body = {"id": ERROR_IDS.get(status, "server_error"), "message": message}


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: dict
    token: str | None
    time: float
    status: int | None = None


def route(method: str, pattern: str, *scopes: str):
    """Register `handler(api, request, *groups) -> (status, body)`."""

    def register(handler):
        ROUTES.append((method, re.compile(f"/v2/{pattern}"), scopes, handler))
        return handler

    return register


def require(condition, message: str) -> None:
    if not condition:
        raise ApiError(422, message)


def only(body: dict, *known: str) -> None:
    """The service ignores what it does not know. Here, that would hide a misspelling."""
    unknown = sorted(body.keys() - set(known))
    require(not unknown, f"the stand-in does not know {', '.join(unknown)}")


def found(value):
    if value is None:
        raise ApiError(404, "The resource you were accessing could not be found.")
    return value


def timestamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def page(api, request: Request, key: str, items: list) -> tuple[int, dict]:
    def number(name, default):
        text = request.query.get(name, "")
        return int(text) if text.isdecimal() and int(text) else default

    size, at = min(number("per_page", 20), api.max_per_page), number("page", 1)
    last = max(1, -(-len(items) // size))
    others = {"first": 1, "prev": at - 1} if at > 1 else {}
    others |= {"next": at + 1, "last": last} if at < last else {}
    body = {key: items[(at - 1) * size : at * size], "meta": {"total": len(items)}}
    if others:
        base = f"{api.url}{request.path}?"
        links = {
            name: base + urlencode(request.query | {"page": to, "per_page": size})
            for name, to in others.items()
        }
        body["links"] = {"pages": links}
    return 200, body
