"""What a job deletes and settles as it leaves, with Pulumi's state but no `up`."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.support.project import Project
from tests.tritonup.guard.support import api, ledger
from tests.tritonup_cli.guard.support import import_state
from tritonup.guard.ledger import Identity, new_id
from tritonup.guard.month_record import MonthRecord
from tritonup.job import rented
from tritonup.job.roster import Roster
from tritonup.job.server import Fate, Standing
from tritonup.job.unrented import UnrentedServer
from tritonup.ops.report import Health
from tritonup.ops.running import Running
from tritonup.progress import silent
from tritonup.stack import Stack, operations
from tritonup.targets.digitalocean import droplet_leases, droplet_tags
from tritonup.targets.digitalocean.api import DigitalOceanApi
from tritonup.targets.digitalocean.month_tags import TagStore

__all__ = ["api"]
pytestmark = pytest.mark.integration

MONTH = "0123456789ab"


@pytest.fixture
def project(api, tmp_path, monkeypatch):
    project = Project(tmp_path, env=api.env)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    return project


def server_of(kind, project, name):
    stack = Stack(project.files, name)
    return kind(stack, Roster(stack), silent)


class Ordering:
    """A job whose `up` has begun, on a stack without a droplet."""

    def __init__(self, api, project, **settings):
        project.init_stack("do-gpu", **settings)
        self.api, self.id, self.cloud = api, new_id(), DigitalOceanApi(api.token, api.url)
        api.tags.add(droplet_tags.deployment_tag(self.id))
        tag = ("pulumi-python:dynamic/tritonup:DeploymentTag", self.id, {})
        import_state(project, "do-gpu", {"monthId": MONTH}, tag)
        self.server = server_of(rented.RentedJobServer, project, "do-gpu")
        assert self.server.join() == Standing.NO_SERVER
        self.server.deploy_variables()
        self.record = MonthRecord(TagStore(self.cloud), MONTH)
        identity = Identity(self.id, project.name, "do-gpu")
        self.ledger = replace(ledger(started=time.time(), identity=identity), leased=True)

    def reserve(self):
        self.ledger = self.record.reserve(self.ledger, 100, time.time())

    def show_droplet(self):
        lease = droplet_leases.new_tag(self.cloud, self.id, self.server.roster.job_id)
        return self.api.add_droplet(tags=[*droplet_tags.encode(self.ledger), lease])["id"]

    def open_holds(self):
        return [one for one in self.record.read(time.time()).rentals.values() if one.open_holds]


@pytest.mark.parametrize("trace", ["lease", pytest.param("hold", marks=pytest.mark.exhaustive)])
def test_a_droplet_that_is_listed_only_after_the_job_has_stopped_is_deleted(api, project, trace):
    job = Ordering(api, project, monthlyBudgetUsd=100 if trace == "hold" else None)
    if trace == "hold":
        job.reserve()
    else:
        api.tags.add(droplet_leases.new_tag(job.cloud, job.id, job.server.roster.job_id))
    job.server.report = lambda line: "Making sure" in line and job.show_droplet()
    assert (job.server.leave().fate, api.droplets) == (Fate.DELETED, {})


@pytest.mark.exhaustive
def test_a_droplet_that_went_without_a_report_keeps_no_hold_on_the_month(api, project):
    job = Ordering(api, project, monthlyBudgetUsd=100)
    job.reserve()
    droplet = job.show_droplet()
    job.server.deployed({"deploymentId": job.id})
    api.remove_droplet(droplet)
    job.server.leave()
    assert job.open_holds()
    spent, budget = job.server.close_month(0, 0)
    assert (job.open_holds(), spent < 0.1, budget) == ([], True, 100)


@pytest.mark.exhaustive
def test_a_hold_that_never_became_a_droplet_is_settled_unless_it_is_fresh(api, project):
    job = Ordering(api, project, monthlyBudgetUsd=100)
    job.reserve()
    job.server.close_month(0, 0)
    assert job.open_holds()
    api.clock_offset = 200
    assert job.server.leave().fate == Fate.NONE
    job.server.close_month(0, 0)
    assert job.open_holds() == []


@pytest.mark.parametrize(
    ("settings", "standing"),
    [({"target": "ssh", "host": "127.0.0.1"}, Standing.SERVING), ({}, Standing.NO_SERVER)],
)
def test_only_on_this_computer_is_a_server_that_is_down_no_server(
    project, monkeypatch, settings, standing
):
    project.configure("local", openai=None, modelAliases=None, **settings)
    server = server_of(UnrentedServer, project, "local")
    running = Running(server.stack, "", {})
    running.observe = lambda status, interval: setattr(status, "health", Health.DOWN)
    monkeypatch.setattr(Running, "of", lambda stack: running)
    assert server.look() == standing


@pytest.mark.parametrize(
    ("age", "fate"), [(-1, Fate.SERVING), (60, Fate.DELETED)], ids=["since", "before"]
)
def test_a_plain_up_keeps_the_server_the_users_whatever_follows_it(project, monkeypatch, age, fate):
    server = server_of(UnrentedServer, project, "local")
    (server.roster.folder / "owned").touch()

    def entry(kind, seconds_ago):
        ended = datetime.fromtimestamp(time.time() - seconds_ago, UTC)
        return {"kind": kind, "message": "", "endTime": ended.isoformat()}

    entries, destroyed = [*[entry("refresh", -5)] * 25, entry("update", age)], []
    monkeypatch.setattr(operations, "history", lambda stack, most: entries[:most])
    monkeypatch.setattr(operations, "destroy", lambda stack, timeout: destroyed.append(stack))
    assert (server.leave().fate, bool(destroyed)) == (fate, fate == Fate.DELETED)
