"""Amazon SNS over HTTP, with an AWS Budget's text or a CloudWatch alarm inside."""

import base64
import functools
import re
from collections.abc import Callable, Collection, Mapping
from http import HTTPStatus
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tritonup.guard import budget_alert, web
from tritonup.guard.alerts.alert import Alert, RejectedAlertError, json_object, one_line, timestamp
from tritonup.guard.ledger import ID_PATTERN

TOPIC = re.compile(r"arn:(aws|aws-cn|aws-us-gov):sns:([a-z0-9-]+):[0-9]{12}:[A-Za-z0-9_-]{1,256}")
_CONFIRMATION = ("Message", "MessageId", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type")
_SIGNED = {
    "Notification": ("Message", "MessageId", "Subject", "Timestamp", "TopicArn", "Type"),
    "SubscriptionConfirmation": _CONFIRMATION,
    "UnsubscribeConfirmation": _CONFIRMATION,
}
_DIGESTS = {"1": hashes.SHA1(), "2": hashes.SHA256()}
# SNS retries a delivery for an hour at the most.
_OLDEST_SECONDS = 3900
_SKEW_SECONDS = 300

Fetch = Callable[[str], bytes]


def download(url: str) -> bytes:
    """A `Fetch`, which raises `web.NoAnswerError` for anything but the content."""
    response = web.request("GET", url, timeout=10)
    if response.status != 200:
        raise web.NoAnswerError(f"status {response.status}")
    return response.body


class Sns:
    """Accepts messages of `topics`, from the Budgets and alarms in `names`, or any if none."""

    def __init__(self, topics: Collection[str], names: Collection[str], fetch: Fetch) -> None:
        self._topics, self._names, self._fetch = topics, names, fetch
        self._certificate = functools.lru_cache(maxsize=16)(self._get)

    def __call__(self, headers: Mapping[str, str], body: bytes, now: float) -> list[Alert]:
        message = json_object(body)
        # Any AWS account can have SNS sign a message, so the topic counts as much as the signature.
        topic = TOPIC.fullmatch(str(message.get("TopicArn")))
        if not topic or topic[0] not in self._topics:
            raise RejectedAlertError(
                HTTPStatus.FORBIDDEN, "the topic is not one given by --sns-topic"
            )
        origin = f"https://sns.{topic[2]}.amazonaws.com{'.cn' if topic[1] == 'aws-cn' else ''}/"
        self._verify(message, origin)
        sent = timestamp(message.get("Timestamp"))
        if not -_SKEW_SECONDS <= now - sent <= _OLDEST_SECONDS:
            raise RejectedAlertError(HTTPStatus.FORBIDDEN, "the message's time is too far from now")
        if message["Type"] == "SubscriptionConfirmation":
            self._get(_pinned(message.get("SubscribeURL"), origin, r"\?[!-~]+"))
            raise RejectedAlertError(HTTPStatus.OK, f"subscribed to {topic[0]}")
        if message["Type"] != "Notification":
            raise RejectedAlertError(HTTPStatus.OK, f"unsubscribed from {topic[0]}")
        return [self._alert(f"sns:{message.get('MessageId')}", sent, str(message.get("Message")))]

    def _verify(self, message: Mapping[str, Any], origin: str) -> None:
        fields = _SIGNED.get(str(message.get("Type")))
        digest = _DIGESTS.get(str(message.get("SignatureVersion")))
        if not fields or not digest:
            raise RejectedAlertError(HTTPStatus.BAD_REQUEST, "unknown Type or SignatureVersion")
        url = _pinned(message.get("SigningCertURL"), origin, r"[A-Za-z0-9_-]+\.pem")
        signed = "".join(f"{n}\n{message[n]}\n" for n in fields if message.get(n) is not None)
        try:
            key = x509.load_pem_x509_certificate(self._certificate(url)).public_key()
            if not isinstance(key, rsa.RSAPublicKey):
                raise InvalidSignature
            signature = base64.b64decode(str(message.get("Signature")))
            key.verify(signature, signed.encode(), padding.PKCS1v15(), digest)
        except (InvalidSignature, ValueError):
            raise RejectedAlertError(HTTPStatus.FORBIDDEN, "the signature is wrong") from None

    def _get(self, url: str) -> bytes:
        try:
            return self._fetch(url)
        except web.NoAnswerError as error:
            # This status has SNS deliver the message again.
            why = f"SNS did not answer: {error}"
            raise RejectedAlertError(HTTPStatus.SERVICE_UNAVAILABLE, why) from None

    def _alert(self, key: str, sent: float, text: str) -> Alert:
        if budget := budget_alert.parse(text):
            reason = f"AWS Budget {one_line(budget.name)} is at ${budget.actual_usd:,.2f}"
            if own := re.fullmatch(f"tritonup-({ID_PATTERN})", budget.name):
                month = max(budget.actual_usd, budget.budgeted_usd)
                return Alert(key, sent, reason, deployment_id=own[1], month_usd=month)
            self._require_named(budget.name)
            return Alert(key, sent, reason)
        try:
            alarm = json_object(text)
        except RejectedAlertError:
            alarm = {}
        if alarm.get("NewStateValue") != "ALARM" or "AlarmName" not in alarm:
            raise RejectedAlertError(
                HTTPStatus.OK, "neither actual spend over a Budget nor an ALARM"
            )
        self._require_named(str(alarm["AlarmName"]))
        reason = f"CloudWatch alarm {one_line(alarm['AlarmName'])}"
        return Alert(key, sent, reason, endpoint_name=_endpoint_name(alarm.get("Trigger")))

    def _require_named(self, name: str) -> None:
        if self._names and name not in self._names:
            raise RejectedAlertError(
                HTTPStatus.OK, f"{one_line(name)} is not one given by --sns-name"
            )


def _pinned(url: object, origin: str, rest: str) -> str:
    """`url`, if it is on SNS's own host for the topic's region. Nothing else is ever fetched."""
    if not isinstance(url, str) or not re.fullmatch(re.escape(origin) + rest, url):
        raise RejectedAlertError(
            HTTPStatus.FORBIDDEN, f"a URL in the message is not one of {origin}"
        )
    return url


def _endpoint_name(trigger: object) -> str | None:
    """The endpoint that an alarm watches. With metric math, its dimensions lie deeper."""
    pending = [trigger]
    while pending:
        part = pending.pop()
        if isinstance(part, dict):
            if part.get("name") == "EndpointName":
                return str(part.get("value"))
            pending += part.values()
        elif isinstance(part, list):
            pending += part
    return None
