"""`tritonup run` on the stand-in's endpoints, whose guard is the deployed Lambda package."""

import signal
import time

import pytest

from tests.rig.aws.fixtures import beyond_the_documented_policy, needs_instances, sagemaker_project
from tests.rig.aws.ledger import age, endpoint, spend
from tests.tritonup_cli.guard.support import as_json
from tests.tritonup_cli.job.support import PATIENCE, Started, add_model, answers, write_rows
from tritonup.guard import leases
from tritonup.targets.sagemaker.guard import endpoint_tags

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive, needs_instances]
STACK = "sagemaker"
USED = "has used its monthly budget"


@pytest.fixture
def project(cloud, tmp_path):
    cloud.sagemaker.billed_seconds.clear()
    project = sagemaker_project(cloud, tmp_path, models=["shout"])
    add_model(project)
    yield project
    project.pulumi("destroy", "--yes", "--skip-preview")
    assert cloud.leftovers() == []
    assert beyond_the_documented_policy(cloud) == []


def test_a_loop_of_jobs_with_a_bad_row_leaves_no_endpoint_and_stops_within_the_month(
    cloud, project
):
    hourly = 36  # A cent a second. A create needs an hour of it to be left.
    budget = 2 * hourly
    project.configure(STACK, instanceHourlyUsd=hourly, budgetUsd=None, monthlyBudgetUsd=budget)
    for day in range(8):
        with Started(project, *write_rows(project, f"day{day}", "one", "invalid", "two")) as job:
            if job.process.wait(PATIENCE) != 3:
                break
            report = job.report(3)
        assert answers(project, f"day{day}") == ["ONE", None, "TWO"]
        assert (report["server"], cloud.sagemaker.endpoints) == ("deleted", {})
        billed = sum(cloud.sagemaker.billed_seconds) * hourly / 3600
        assert billed <= report["monthUsd"] <= min(budget, billed + 0.3 * (day + 1))
        if day == 0:  # Room for about two more, however fast this computer is.
            budget = round(hourly + 1.5 * report["monthUsd"], 2)
            project.configure(STACK, monthlyBudgetUsd=budget)

    refusal = job.report(1)
    assert USED in refusal["stoppedBecause"]
    assert (refusal["server"], cloud.sagemaker.endpoints) == ("none", {})
    assert len(cloud.sagemaker.billed_seconds) == day >= 2

    project.destroy(STACK)
    project.pulumi("stack", "rename", "nightly")
    project.configure("nightly", region="eu-west-1")
    moved = project.pulumi("preview", check=False)
    assert moved.code != 0 and USED in moved.output and "Traceback" not in moved.output
    shown = as_json(project, "cost")["month"]
    assert shown["spentUsd"] == pytest.approx(report["monthUsd"], abs=0.01)
    assert sum(one["rows"] for one in shown["days"]) == 3 * day


def test_the_lambda_deletes_a_killed_jobs_endpoint_and_a_job_that_it_ends_says_why(
    cloud, project, tmp_path
):
    arguments = write_rows(project, "rows", "one", f"wait {tmp_path / 'gate'}", "three")
    with Started(project, *arguments) as killed:
        killed.until(lambda: answers(project, "rows") == ["ONE"])
        killed.kill(with_children=True)
    age(endpoint(cloud), leases.SECONDS / 2)
    assert cloud.functions.tick() == [{"state": "within limits", "reason": None}]
    age(endpoint(cloud), leases.SECONDS / 2)

    assert cloud.functions.tick() == [{"state": "gone", "reason": "lease"}]

    shown = as_json(project, "cost")
    assert (shown["state"], shown["cause"], shown["month"]["reservedUsd"]) == ("gone", "lease", 0)

    with Started(project, *arguments) as ended:
        ended.until(lambda: is_proved(cloud) and "Resuming" in ended.said)
        spend(cloud, 13.9)
        assert cloud.functions.tick() == [{"state": "gone", "reason": "budget"}]
        report = ended.report(1)
    assert (report["guardCause"], report["monthUsd"] > 13.9) == ("budget", True)

    (tmp_path / "gate").touch()
    with Started(project, *arguments) as last:
        assert last.report(0)["resumed"] == 1
    assert (len(answers(project, "rows")), cloud.sagemaker.endpoints) == (3, {})


def test_jobs_share_an_endpoint_from_its_create_on_and_ctrl_c_waits_that_out(cloud, project):
    with Started(project, *write_rows(project, "stopped", "one")) as stopped:
        with cloud.sagemaker.held():
            stopped.until(lambda: cloud.sagemaker.endpoints)
            stopped.signal(signal.SIGINT)
            stopped.until("Deleting the endpoint")
        assert (stopped.report(130)["server"], cloud.sagemaker.endpoints) == ("deleted", {})
    with Started(project, *write_rows(project, "alone", "one")) as alone:
        alone.report(0)

    # The stack's outputs now name the endpoint, as they will the next one.
    with Started(project, *write_rows(project, "first", "one")) as first:
        with cloud.sagemaker.held():
            first.until(lambda: cloud.sagemaker.endpoints)
            second = Started(project, *write_rows(project, "second", "two"))
            second.until(lambda: len(endpoint_tags.lease_ends(endpoint(cloud).tags)) == 2)
            time.sleep(10)  # In which it would send its row, if it took the endpoint for ready.
        with second:
            reports = [first.report(0), second.report(0)]

    assert (answers(project, "first"), answers(project, "second")) == (["ONE"], ["TWO"])
    assert "deleted" in {report["server"] for report in reports}
    assert (len(cloud.sagemaker.billed_seconds), cloud.sagemaker.endpoints) == (3, {})


def is_proved(cloud):
    return any(
        live.tags.get(endpoint_tags.PROGRESS) == live.fleet.config_name
        for live in list(cloud.sagemaker.endpoints.values())
    )
