"""Each rule, under promtool, fires for its own fault and for no other."""

import pytest
import yaml

from tests.rig import prometheus
from tests.rig.cache import sh
from tests.rig.rig import unavailable
from tritonup import monitoring
from tritonup.guard import metrics
from tritonup.ops.server import ServerAddress

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(bool(unavailable()), reason="promtool comes from the rig's Debian"),
]

UP, GUARD_UP = 'up{tritonup="triton",', 'up{tritonup="guard",'
ANSWERED, FAILED, CANCELLED, QUEUED, WAITING = (
    f'nv_inference_{name}{{tritonup="triton",model="m",{labels}'
    for name, labels in (
        ("request_success", ""),
        ("request_failure", 'reason="BACKEND",'),
        ("request_failure", 'reason="CANCELED",'),
        ("queue_duration_us", ""),
        ("pending_request_count", ""),
    )
)
RETURNED = 'tritonup_returned_errors_total{tritonup="triton",model="m",engine="1",'
SPENT, BUDGET, DEADLINE, CHECKED = (
    f"{name}{{" for name in (metrics.SPENT, metrics.BUDGET, metrics.DEADLINE, metrics.CHECKED)
)
# Each series's first value, and its rise in a minute. These stay just short of the thresholds.
SOUND = {
    UP: (1, 0),
    GUARD_UP: (1, 0),
    ANSWERED: (0, 100),
    FAILED: (0, 4),
    CANCELLED: (0, 0),
    QUEUED: (0, 40_000_000),
    WAITING: (3, 0),
    SPENT: (7.9, 0),
    BUDGET: (10, 0),
    DEADLINE: (3100, 0),
    CHECKED: (0, 60),
}
CASES = [
    (None, {}),
    (None, {CANCELLED: (0, 50)}),
    (None, {ANSWERED: (9, 0), FAILED: (9, 0), QUEUED: (9, 0), WAITING: (0, 0)}),
    ("TritonDown", {UP: (0, 0), GUARD_UP: (0, 0)}),
    (None, {FAILED: (0, 0), RETURNED: (0, 4)}),
    ("TritonErrors", {FAILED: (0, 6)}),
    ("TritonErrors", {RETURNED: (0, 2)}),
    ("TritonErrors", {ANSWERED: (0, 0), WAITING: (0, 0)}),
    ("TritonQueueing", {QUEUED: (0, 60_000_000)}),
    ("TritonStuck", {ANSWERED: (9, 0), FAILED: (0, 0), QUEUED: (9, 0)}),
    ("TritonBudgetNearlySpent", {SPENT: (8.1, 0)}),
    ("TritonDeadlineNear", {DEADLINE: (2900, 0)}),
    ("TritonGuardSilent", {CHECKED: (600, 0)}),
    ("TritonGuardMissing", {GUARD_UP: (0, 0)}),
]


def _case(alert, changes):
    series = [
        {"series": f'{name}stack="{stack}"}}', "values": f"{first}+{rise}x20"}
        for stack, values in (("sound", SOUND), ("tested", SOUND | changes))
        for name, (first, rise) in values.items()
    ]
    fired = [{"labels": f'{{alertname="{alert}",stack="tested"}}', "value": 1}] if alert else []
    query = 'count by (alertname, stack) (ALERTS{alertstate="firing"})'
    check = {"expr": query, "eval_time": "20m", "exp_samples": fired}
    return {
        "name": f"{alert}: {changes}",
        "interval": "1m",
        "input_series": series,
        "promql_expr_test": [check],
    }


def test_each_rule_fires_for_its_fault_alone(tmp_path):
    local = ServerAddress("", "", "http://127.0.0.1:9/metrics")
    monitoring.write(tmp_path, local, stack="p/s", guarded=False)
    groups = yaml.safe_load((tmp_path / "alerts.yml").read_text())["groups"]
    assert {rule["alert"] for g in groups for rule in g["rules"]} == {a for a, _ in CASES if a}
    tests = {"rule_files": ["alerts.yml"], "tests": [_case(*case) for case in CASES]}
    (tmp_path / "cases.yml").write_text(yaml.safe_dump(tests))
    promtool = prometheus.programs() / "promtool"
    sh(promtool, "check", "config", "--lint-fatal", tmp_path / "prometheus.yml")
    sh(promtool, "test", "rules", tmp_path / "cases.yml")
