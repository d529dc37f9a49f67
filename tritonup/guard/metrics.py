"""The guard's figures in Prometheus's text format. Users' alerts depend on these names."""

from contextlib import suppress
from pathlib import Path

from tritonup.guard import policy
from tritonup.guard.ledger import Ledger
from tritonup.guard.policy import Verdict

URL_PATH = "/metrics/guard"
"""Where a droplet's gateway serves them, on its metrics port."""

SPENT = "tritonup_guard_spent_usd"
HOURLY = "tritonup_guard_hourly_usd"
BUDGET = "tritonup_guard_budget_usd"
DEADLINE = "tritonup_guard_deadline_timestamp_seconds"
TEARDOWN = "tritonup_guard_teardown_timestamp_seconds"
CHECKED = "tritonup_guard_checked_timestamp_seconds"


def render(ledger: Ledger, verdict: Verdict, now: float) -> str:
    """A limit that is not set has no series."""
    deadline = policy.decide(ledger, now).ends
    gauges = (
        (SPENT, "", verdict.spent_usd, "What the deployment has cost since its creation."),
        (HOURLY, "", ledger.meter.hourly_usd, "What it costs an hour now."),
        (BUDGET, "", ledger.limits.budget_usd, "The budget in force."),
        (DEADLINE, "", deadline, "When the budget or the ttl ends it, however much it is used."),
        (TEARDOWN, f'{{cause="{verdict.cause}"}}', verdict.ends, "When it ends if left unused."),
        (CHECKED, "", now, "When the guard last read its limits from the cloud."),
    )
    return "".join(
        f"# HELP {name} {meaning}\n# TYPE {name} gauge\n{name}{labels} {round(value, 6)}\n"
        for name, labels, value, meaning in gauges
        if value is not None
    )


def publish(path: str | None, ledger: Ledger, verdict: Verdict, now: float) -> None:
    """Replace the file that the gateway serves. A failure must not stop a teardown."""
    if path:
        with suppress(OSError):
            draft = Path(f"{path}.new")
            draft.write_text(render(ledger, verdict, now), encoding="ascii")
            draft.chmod(0o644)  # nginx's workers are not root.
            draft.replace(path)
