import time
from types import SimpleNamespace

import pytest

from tests.tritonup.ops.test_figures import scrape
from tritonup.backends import PORTABLE
from tritonup.guard import metrics, policy
from tritonup.guard.ledger import Identity, Ledger, Limits, Meter, new_id
from tritonup.ops import triton_status
from tritonup.ops.figures import Reading, Traffic
from tritonup.ops.report import DeploymentStatus, Health, ModelStatus
from tritonup.ops.server import ServerAddress


class Answers:
    """A reader with a status and a body for each path. Any other path is not found."""

    server = ServerAddress("", "", "/metrics")

    def __init__(self, answers):
        self._answers = answers

    def get(self, url):
        status, text = self._answers.get(url, (404, ""))
        body = {"text": text, "content": text.encode(), "json": lambda: {"versions": ["1"]}}
        return SimpleNamespace(ok=status == 200, status_code=status, **body)

    def liveness(self):
        return self.get("live")


def new_report():
    return DeploymentStatus(
        "s", "ssh", Health.UNREACHABLE, models=[ModelStatus("a", "e"), ModelStatus("b", "e")]
    )


def published(age, **limits):
    now = int(time.time()) - age
    limits, meter = Limits(**limits), Meter(0, 3.6, now - 1000)
    ledger = Ledger(Identity(new_id(), "p", "s"), now - 1000, meter, limits, limits, 3.6, 0)
    text = metrics.render(ledger, policy.decide(ledger, now, last_used=now), now)
    return Answers({metrics.URL_PATH: (200, text)})


def test_one_model_that_is_not_ready_degrades_the_deployment():
    paths = ("live", "/metrics", "/v2/models/a", "/v2/models/a/ready")
    report = new_report()
    triton_status.observe(Answers(dict.fromkeys(paths, (200, ""))), report, None)
    assert report.health == Health.DEGRADED
    assert [(model.ready, model.versions) for model in report.models] == [
        (True, ("1",)),
        (False, ()),
    ]


def test_a_model_that_the_gateway_calls_dead_is_named_with_the_next_step():
    answers = dict.fromkeys(("live", "/metrics", "/v2/models/a", "/v2/models/a/ready"), (200, ""))
    answers["/v2/models/b/ready"] = (503, '{"error":"A process of the model has died."}')
    report = new_report()
    triton_status.observe(Answers(answers), report, None)
    assert (report.health, [one.ready for one in report.models]) == ("degraded", [True, False])
    (note,) = report.notes
    assert "behind b has died" in note and "`pulumi up`" in note


def test_a_metrics_port_that_gives_an_error_is_named_and_the_models_still_show():
    paths = ("live", *(f"/v2/models/{name}{end}" for name in "ab" for end in ("", "/ready")))
    report = new_report()
    triton_status.observe(Answers(dict.fromkeys(paths, (200, ""))), report, None)
    assert report.health == Health.READY
    assert report.notes == ["There are no figures: /metrics gives an error."]


@pytest.mark.parametrize("engine", [PORTABLE["vllm"].engine, "The image's own vllm backend"])
def test_a_vllm_model_has_rates_but_none_of_the_means_that_miss_its_engine(engine):
    before, now = (Reading.parse(scrape(answered=n), n) for n in (2, 4))
    traffic = triton_status.with_traffic(ModelStatus("m", engine), now, before).traffic
    assert traffic == Traffic(4, 0, requests_per_second=1, failures_per_second=0)
    assert (
        triton_status.with_traffic(ModelStatus("m", "other"), now, before).traffic.compute_ms == 6
    )


@pytest.mark.parametrize(("status", "health"), [(401, Health.UNREACHABLE), (503, Health.DOWN)])
def test_a_refused_key_is_not_taken_for_a_server_that_is_down(status, health):
    report = new_report()
    triton_status.observe(Answers({"live": (status, '{"error": "Why."}')}), report, None)
    assert (report.health, "Why." in report.notes[0]) == (health, True)


def test_the_guards_spend_is_brought_up_to_now():
    spend = triton_status.guard_spend(published(100, budget_usd=5, idle_timeout=600), new_report())
    assert spend.spent_usd == pytest.approx(1.1, abs=0.05)
    assert (spend.budget_usd, spend.cause) == (5, "idle")
    assert spend.seconds_left == pytest.approx(500, abs=50)


def test_limits_that_are_not_set_are_unknown_and_not_zero():
    spend = triton_status.guard_spend(published(0), new_report())
    assert (spend.budget_usd, spend.ends_at, spend.cause) == (None, None, None)


def test_a_guard_that_has_gone_silent_is_reported_and_not_believed():
    report = new_report()
    assert triton_status.guard_spend(published(600, budget_usd=5), report) is None
    assert "10 minutes" in report.notes[0]
