"""Alerts as their senders write them. A request is a path, headers and a body."""

import hmac
import json
import time
from datetime import UTC, datetime

from tritonup.guard import web

SECRET = "a-secret-only-for-tests"


def post(origin, request):
    path, headers, body = request
    return web.request(
        "POST", origin + path, headers=headers, body=body.encode(), timeout=60
    ).status


def budget_text(name, *, budgeted="1,200.00", actual="1,204.12", kind="ACTUAL"):
    return (
        "AWS Budget Notification January 15, 2027\nAWS Account 123456789012\n\n"
        "Dear AWS Customer,\n\n"
        f"You requested that we alert you when the {kind} Cost of your {name} budget is greater "
        f"than ${budgeted} for the current month.\n\n"
        f"Budget Name: {name}\nBudget Type: Cost\nBudgeted Amount: ${budgeted}\n"
        f"Alert Type: {kind}\nAlert Threshold: > ${budgeted}\n{kind} Amount: ${actual}\n\n"
        "[1] https://console.aws.amazon.com/billing/home#/budgets\n"
    )


def alertmanager(*, status="firing", age=0, secret=SECRET, **labels):
    began = datetime.fromtimestamp(time.time() - age, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f123Z")
    labels = {"alertname": "GpuSpend", "tritonup_stack": "do-gpu"} | labels
    ours = {"status": status, "labels": {k: v for k, v in labels.items() if v}, "startsAt": began}
    # A group fires as long as any of its alerts does.
    other = {"status": "firing", "labels": {"alertname": "DiskFull"}, "startsAt": began}
    body = {"version": "4", "status": "firing", "alerts": [other, ours]}
    return "/alertmanager", {"Authorization": f"Bearer {secret}"}, json.dumps(body)


def signed(*, age=0, secret=SECRET, **content):
    body, sent = json.dumps({"stack": "do-gpu"} | content), str(int(time.time() - age))
    digest = hmac.new(secret.encode(), f"{sent}.{body}".encode(), "sha256").hexdigest()
    return (
        "/signed",
        {"X-Tritonup-Timestamp": sent, "X-Tritonup-Signature": f"sha256={digest}"},
        body,
    )
