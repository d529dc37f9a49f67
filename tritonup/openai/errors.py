"""Failures in OpenAI's shape. Its clients retry 429 and 5xx, so a bad request must be neither."""

import logging
import traceback
from typing import Any

_RETRY_SECONDS = 2
_log = logging.getLogger(__name__)


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.param = status, code, message, param

    @property
    def fields(self) -> dict[str, Any]:
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = "server_error" if self.status >= 500 else kind
        # A message may quote a path or a header, which can hold any bytes.
        message = self.message.encode(errors="replace").decode()
        return {"message": message, "type": kind, "param": self.param, "code": self.code}

    @property
    def headers(self) -> dict[str, str]:
        return {"Retry-After": str(_RETRY_SECONDS)} if self.status in (429, 503) else {}


def invalid(param: str | None, message: str) -> ApiError:
    return ApiError(400, "invalid_value", message, param)


def unsupported(param: str, reason: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", f"`{param}` is not supported. {reason}", param)


def too_long(param: str, message: str) -> ApiError:
    return ApiError(400, "context_length_exceeded", message, param)


def unavailable(message: str) -> ApiError:
    return ApiError(503, "unavailable", message)


def failed(message: str) -> ApiError:
    return ApiError(500, "server_error", message)


def as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    # Its type and its frames only, since its message may quote a prompt.
    frames = "".join(traceback.format_tb(error.__traceback__))
    _log.error("A request failed with %s:\n%s", type(error).__name__, frames.rstrip())
    return failed(f"The front failed with {type(error).__name__}. Its log has the place.")
