"""What every source of alerts yields, or fails with."""

import json
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import Any


@dataclass(frozen=True)
class Alert:
    """A verified call for a teardown. It is stored, so a field that is added needs a default."""

    key: str
    """The same in every delivery of one alert."""
    raised: float
    """It does not concern a deployment that started later."""
    reason: str
    deployment_id: str | None = None
    endpoint_name: str | None = None
    month_usd: float | None = None
    """From the deployment's own Budget, whose limit `extend` may have moved since."""
    by_own_clock: bool = False
    """Whether `raised` is by the receiver's clock, or by one that is known to agree with it."""


class RejectedAlertError(Exception):
    """The request starts nothing. With status 200 it was in order, but calls for no teardown."""

    def __init__(self, status: HTTPStatus, why: str) -> None:
        super().__init__(why)
        self.status = status


def json_object(text: str | bytes) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise RejectedAlertError(HTTPStatus.BAD_REQUEST, "the body is not a JSON object")
    return content


def timestamp(text: object) -> float:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise RejectedAlertError(HTTPStatus.BAD_REQUEST, "a time is not in RFC 3339 form")
    return moment.timestamp()


def one_line(text: object) -> str:
    """A sender's words, made fit for a log and a chat message."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)[:200]).strip()
