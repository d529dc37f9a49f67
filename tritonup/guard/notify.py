"""The guard's messages, and their way to a Slack-compatible webhook."""

import html
import json
import sys
import threading
from collections.abc import Collection

from tritonup.guard import months, policy, web, words
from tritonup.guard.ledger import Ledger
from tritonup.guard.policy import Verdict

_SEND_SECONDS = 5
_WARNING_SECONDS = 600


def notices(ledger: Ledger, verdict: Verdict, now: float) -> dict[str, str]:
    """The warnings that apply now, by keys that are stored."""
    if verdict.ends is None or verdict.due:
        return {}
    limits, found = ledger.limits, {}
    remedy = f"run `tritonup extend --stack {ledger.identity.stack}`"
    if verdict.cause == policy.MONTH:
        remedy = "raise `monthlyBudgetUsd` and run `pulumi up`"
    outlook = (
        f"It has cost {words.usd(verdict.spent_usd)}, and will be torn down in "
        f"{words.span(verdict.ends - now)} because of {words.cause(verdict.cause, ledger)}. "
        f"To keep it, {remedy}."
    )
    share, limit = 0.0, None
    if limits.budget_usd:
        share, limit = verdict.spent_usd / limits.budget_usd, policy.BUDGET
    elif limits.ttl:
        share, limit = (now - ledger.started) / limits.ttl, policy.TTL
    if percent := next((step for step in (80, 50) if share * 100 >= step), None):
        used = f"{percent}% of {words.cause(limit, ledger)}"
        found[str(percent)] = f"{ledger.identity} has used {used}. {outlook}"
    if allowance := ledger.allowance:
        month = months.of(now)
        left = allowance.usd_in(month) - verdict.spent_usd + ledger.meter.spent_before(month)
        # Only on crossing the mark, or each of a month's last servers would say it again.
        if left <= allowance.budget_usd / 5 < allowance.usd_in(month):
            used = f"80% of {words.cause(policy.MONTH, ledger)}"
            found["month-80"] = f"{ledger.identity} has used or reserved {used}. {outlook}"
    # A short idle timeout would otherwise bring a warning after every request.
    whole = limits.idle_timeout if verdict.cause == policy.IDLE else verdict.ends - ledger.started
    if verdict.ends - now <= min(_WARNING_SECONDS, (whole or 0) / 4):
        found[f"soon-{verdict.cause}"] = f"{ledger.identity} is about to be deleted. {outlook}"
    return found


def warn(
    url: str | None, ledger: Ledger, verdict: Verdict, now: float, told: Collection[str]
) -> list[str]:
    """Send the notices that are not in `told`, and return the `told` for the next time.

    One that failed is tried again then, and one that has ceased to apply can come again.
    """
    current = notices(ledger, verdict, now)
    return [key for key, text in current.items() if key in told or send(url, text)]


def starting(ledger: Ledger, server: str, cause: str | None, now: float, detail: str = "") -> str:
    because = words.cause(cause, ledger) + (f" ({detail})" if detail else "")
    return (
        f"Tearing down {ledger.identity} ({server}) at {words.moment(now)} because of {because}. "
        f"It has cost {words.usd(ledger.meter.spent(now))}."
    )


def confirmed(owner: object, server: str) -> str:
    return f"The cloud confirms that {server} of {owner} is gone."


def send(url: str | None, text: str) -> bool:
    """Post `text`, and return whether the webhook took it. Never raises, and never waits long."""
    if not url:
        return False
    # Slack reads `<!channel>` and `<url|label>` as markup, and an alert's text can hold either.
    body = json.dumps({"text": html.escape(f"tritonup: {text}", quote=False)}).encode()
    headers = {"Content-Type": "application/json"}
    try:
        status = web.request("POST", url, headers=headers, body=body, timeout=_SEND_SECONDS).status
    except web.NoAnswerError as error:
        print(f"`notifyUrl` did not take a message: {error}.", file=sys.stderr)
        return False
    if status // 100 != 2:
        print(f"`notifyUrl` answered a message with {status}.", file=sys.stderr)
    return status // 100 == 2


def send_meanwhile(url: str | None, text: str) -> threading.Thread:
    """Send in the background, so that a dead webhook holds up no teardown."""
    thread = threading.Thread(target=send, args=(url, text), daemon=True)
    thread.start()
    return thread
