"""The sources that prove themselves with a shared secret: Alertmanager, and signed requests."""

import hashlib
import hmac
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

from tritonup.guard.alerts.alert import Alert, RejectedAlertError, json_object, one_line, timestamp

_SKEW_SECONDS = 300


@dataclass(frozen=True)
class SharedSecret:
    """Accepts alerts that name this stack."""

    project: str
    stack: str
    secret: str = field(repr=False)

    def alertmanager(self, headers: Mapping[str, str], body: bytes, now: float) -> list[Alert]:
        _require_equal(headers.get("authorization", ""), f"Bearer {self.secret}", "bearer token")
        listed = json_object(body).get("alerts")
        if not isinstance(listed, list) or not all(
            isinstance(one, dict) and isinstance(one.get("labels"), dict) for one in listed
        ):
            raise RejectedAlertError(HTTPStatus.BAD_REQUEST, "this is not Alertmanager's message")
        alerts = []
        for one in listed:
            labels = one["labels"]
            names = (labels.get("tritonup_project"), labels.get("tritonup_stack"))
            if one.get("status") == "firing" and self._is_ours(*names):
                # Alertmanager repeats an alert for as long as it fires, with the same start.
                began = timestamp(one.get("startsAt"))
                same = hashlib.sha256(json.dumps([labels, began], sort_keys=True).encode())
                alerts.append(
                    Alert(
                        f"alertmanager:{same.hexdigest()}",
                        min(began, now),
                        f"Alertmanager: {one_line(labels.get('alertname', 'an alert'))}",
                        deployment_id=_optional(labels.get("tritonup_deployment")),
                        by_own_clock=began > now,
                    )
                )
        if not alerts:
            raise RejectedAlertError(
                HTTPStatus.OK, f"no firing alert has tritonup_stack={self.stack}"
            )
        return alerts

    def signed(self, headers: Mapping[str, str], body: bytes, now: float) -> list[Alert]:
        sent = headers.get("x-tritonup-timestamp", "")
        if not re.fullmatch("[0-9]{1,12}", sent):
            raise RejectedAlertError(
                HTTPStatus.UNAUTHORIZED, "X-Tritonup-Timestamp is missing or wrong"
            )
        expected = hmac.new(self.secret.encode(), f"{sent}.".encode() + body, "sha256").hexdigest()
        _require_equal(headers.get("x-tritonup-signature", ""), f"sha256={expected}", "signature")
        if abs(now - int(sent)) > _SKEW_SECONDS:
            raise RejectedAlertError(HTTPStatus.FORBIDDEN, "the request's time is too far from now")
        content = json_object(body)
        if not self._is_ours(content.get("project"), content.get("stack")):
            raise RejectedAlertError(HTTPStatus.FORBIDDEN, "`stack` or `project` names another")
        reason = one_line(content.get("reason", "a signed request"))
        deployment_id = _optional(content.get("deploymentId"))
        raised = min(int(sent), now)
        return [Alert(f"signed:{expected}", raised, reason, deployment_id, by_own_clock=True)]

    def _is_ours(self, project: object, stack: object) -> bool:
        return stack == self.stack and project in (None, self.project)


def _require_equal(given: str, expected: str, what: str) -> None:
    if not hmac.compare_digest(given.encode(errors="replace"), expected.encode()):
        raise RejectedAlertError(HTTPStatus.UNAUTHORIZED, f"the {what} is missing or wrong")


def _optional(value: object) -> str | None:
    return None if value is None else one_line(value)
