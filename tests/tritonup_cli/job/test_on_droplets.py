"""`tritonup run` on the rig's droplets, whose cost guard is the real one."""

import json
import signal
import threading
from dataclasses import replace

import pytest

from tests.tritonup.guard.support import until
from tests.tritonup_cli.guard.support import as_json
from tests.tritonup_cli.job.support import PATIENCE, Started, add_model, answers, write_rows
from tritonup.guard import leases
from tritonup.targets.digitalocean import droplets, month
from tritonup.targets.digitalocean.api import DigitalOceanApi

pytestmark = pytest.mark.integration
exhaustive = pytest.mark.exhaustive

STACK = ("--stack", "do-gpu")
GATE = "/root/.cache/gate"


@pytest.fixture
def api(rig):
    api = rig.digitalocean
    api.flavour = "preinstalled"
    yield api
    api.observer, api.clock_offset = None, 0
    api.empty()
    api.heal()


@pytest.fixture
def project(rig, api):
    project = rig.project("do-gpu", config={"models": ["shout"]})
    add_model(project)
    return project


def creates(api):
    return [
        r for r in api.requests if (r.method, r.path, r.status) == ("POST", "/v2/droplets", 202)
    ]


def credentials(project):
    outputs = project.outputs("do-gpu")
    return outputs["apiKey"], outputs["caCert"]


@exhaustive
def test_a_loop_of_jobs_with_a_bad_row_leaves_no_server_and_stops_within_the_month(project, api):
    budget, before = 0.16, len(creates(api))
    project.configure("do-gpu", monthlyBudgetUsd=budget)
    hourly, keys, billed = api.sizes["gpu-4000adax1-20gb"]["price_hourly"], set(), 0
    reported = 0
    for day in range(6):
        with Started(project, *write_rows(project, f"day{day}", "one", "invalid", "two")) as job:
            if job.process.wait(PATIENCE) != 3:
                break
            report = job.report(3)
        assert (answers(project, f"day{day}"), api.droplets) == (["ONE", None, "TWO"], {})
        # By the cloud's own record of the droplet's life.
        deleted = [r for r in api.requests if r.method == "DELETE" and "/droplets/5" in r.path]
        lived = deleted[-1].time - creates(api)[-1].time
        billed += hourly * lived / 3600
        assert report["usd"] >= hourly * lived / 3600 * 0.95
        assert report["usdPerThousandRows"] == pytest.approx(report["usd"] / 3 * 1000, rel=1e-3)
        assert {"renting", "load"} <= report["startUpPhases"].keys()
        reported += report["usd"]
        assert billed <= report["monthUsd"] <= budget
        assert report["monthUsd"] == pytest.approx(reported, rel=0.05)
        keys.add(credentials(project))
    refusal = job.report(1)
    assert "has used its monthly budget" in refusal["stoppedBecause"]
    assert (refusal["server"], api.droplets) == ("none", {})
    assert len(creates(api)) - before == day >= 1
    assert len(keys) == 1
    # A finished job needs no server, and so no budget.
    with Started(project, *write_rows(project, "day0", "one", "invalid", "two")) as job:
        assert job.report(3)["server"] == "none"


@exhaustive
def test_signals_while_a_droplet_is_made_and_while_it_is_deleted_leave_none(project, api):
    deleting, go_on = threading.Event(), threading.Event()

    def hold_deletion(request, reply):
        if request.method == "DELETE" and "/droplets/5" in request.path:
            deleting.set()
            go_on.wait(60)

    api.observer = hold_deletion
    with Started(project, *write_rows(project, "rows", "one")) as job:
        job.until(lambda: api.droplets)
        job.signal(signal.SIGINT)
        job.until(deleting.is_set)
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
            job.signal(number)
        job.until("Already stopping")
        go_on.set()
        assert (job.report(130)["server"], api.droplets) == ("deleted", {})
    with Started(project, *write_rows(project, "rows", "one"), "--estimate") as job:
        report = job.report(0)
    measured = report["measured"]
    assert ("gpu-4000adax1-20gb" in measured["hardware"], api.droplets) == (True, {})
    seconds = max(measured["overheadSeconds"] + measured["seconds"], month.MINIMUM_SECONDS)
    assert report["projected"]["usd"] == pytest.approx(0.76 * seconds / 3600, rel=0.02)


@exhaustive
def test_after_kill_9_the_next_job_adopts_the_droplet_or_the_guard_deletes_it(project, api):
    arguments, before = write_rows(project, "rows", "one", f"wait {GATE}"), len(creates(api))
    with Started(project, *arguments) as first:
        first.until("Examining the host")
        first.kill(with_children=True)
    with Started(project, *arguments) as second:
        second.until(lambda: answers(project, "rows"))
        second.kill()
    assert "Clearing the lock" in second.said
    assert len(creates(api)) - before == len(api.droplets) == 1
    keys = credentials(project)
    api.clock_offset = leases.SECONDS
    until(lambda: not api.droplets, 240)
    assert as_json(project, "cost", *STACK)["cause"] == "lease"

    with Started(project, *arguments) as third:
        third.until("Resuming")
        cloud = DigitalOceanApi(api.token, api.url)
        (droplet,) = droplets.find(cloud)
        spent = replace(droplet.ledger, limits=replace(droplet.ledger.limits, budget_usd=0.01))
        droplets.write_all(cloud, droplet.ledger.succeeded_by(spent))
        report = third.report(1)
    assert (report["guardCause"], report["done"], api.droplets) == ("budget", 1, {}), third.said
    assert "The cost guard deleted" in report["stoppedBecause"]
    assert credentials(project) == keys


@exhaustive
def test_a_serving_stack_keeps_its_droplet_and_a_scheduled_reap_its_keys(project, api):
    project.up("do-gpu")
    keys, (droplet,) = credentials(project), api.droplets
    with Started(project, *write_rows(project, "rows", "one")) as job:
        assert job.report(0)["server"] == "left serving"
    assert list(api.droplets) == [droplet]
    assert len(json.loads(project.pulumi("stack", "history", "--json").stdout)) == 1

    api.power_off(droplet)
    api.clock_offset = 20 * 3600
    assert (as_json(project, "reap")["destroyed"], api.droplets) == ([], {})
    assert credentials(project) == keys
