"""Jobs on other computers, and a failing cloud. The droplet is a record before a real Triton."""

import time
from dataclasses import replace

import pytest

from tests.support.project import Project
from tests.support.triton import serve
from tests.tritonup.guard.support import HOUR, api, deletions, deploy, until
from tests.tritonup_cli.guard.support import import_state
from tests.tritonup_cli.job.support import Started, add_model, answers, write_rows
from tritonup.guard.ledger import new_id
from tritonup.repository import build_release
from tritonup.targets.digitalocean import droplet_leases, droplet_tags, droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi

__all__ = ["api"]
pytestmark = pytest.mark.integration
exhaustive = pytest.mark.exhaustive

DYNAMIC = "pulumi-python:dynamic/tritonup"


class Shared:
    """A stack whose droplet a job on another computer rented an hour ago."""

    def __init__(self, api, project, url, **outputs):
        self.api, self.project, self.other = api, project, new_id()
        self.number, ledger = deploy(api, project=project.name, ttl=8 * HOUR)
        api.droplets[self.number]["tags"] = droplet_tags.encode(replace(ledger, leased=True))
        self.id, self.cloud = ledger.identity.deployment_id, DigitalOceanApi(api.token, api.url)
        api.tags.add(droplet_tags.deployment_tag(self.id))
        droplet_leases.renew(self.cloud, self.id, self.other)
        outputs |= {"httpUrl": url, "deploymentId": self.id, "dropletId": str(self.number)}
        import_state(
            project,
            "do-gpu",
            {"release": build_release(project.models, ["shout"]).id, "models": ["shout"]} | outputs,
            (f"{DYNAMIC}:DeploymentTag", self.id, {}),
            (f"{DYNAMIC}:GpuDroplet", self.id, {"dropletIds": [str(self.number)]}),
        )
        self.gate = project.workdir / "gate"

    def leases(self):
        return droplets.read(self.cloud, self.number, self.id).leases

    def held_job(self):
        return Started(self.project, *write_rows(self.project, "rows", "a", f"wait {self.gate}"))

    def has_begun(self):
        return answers(self.project, "rows")


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("triton"))
    add_model(project)
    with serve(project.models, ["shout"]) as served:
        yield served.http_url


@pytest.fixture
def project(api, tmp_path):
    project = Project(tmp_path, env=api.env)
    add_model(project)
    project.init_stack("do-gpu", models=["shout"])
    return project


@pytest.fixture
def shared(api, project, triton):
    made = Shared(api, project, triton)
    yield made
    made.gate.touch()


@pytest.mark.parametrize("other_ends", [pytest.param(False, marks=exhaustive), True])
def test_the_droplet_goes_with_the_last_job(api, shared, other_ends):
    with shared.held_job() as job:
        job.until(shared.has_begun)
        assert len(shared.leases()) == 2
        if other_ends:
            droplet_leases.drop(shared.cloud, shared.id, shared.other)
        shared.gate.touch()
        report = job.report(0)
    if other_ends:
        assert (report["server"], api.droplets) == ("deleted", {})
    else:
        assert (report["server"], list(shared.leases())) == ("left to another job", [shared.other])
    assert 0 < report["usd"] < 0.76 * (report["minutes"] + 0.1) / 60  # Not the hour before it.


@exhaustive
def test_of_two_jobs_that_end_at_once_one_deletes(api, shared):
    def other_leaves_as_this_one_does(request, reply):
        if request.method == "DELETE" and "/tags/" in request.path:
            tags = api.droplets[shared.number]["tags"]
            tags[:] = [tag for tag in tags if shared.other not in tag]

    with shared.held_job() as job:
        job.until(shared.has_begun)
        api.observer = other_leaves_as_this_one_does
        shared.gate.touch()
        assert (job.report(0)["server"], api.droplets) == ("deleted", {})


@exhaustive
def test_a_job_renews_its_lease_by_the_clouds_clock_and_through_errors(api, shared):
    with shared.held_job() as job:
        job.until(shared.has_begun)
        api.fail(403, method="POST", path="/v2/tags")
        api.clock_offset = HOUR
        job.until("Could not renew")
        until(lambda: max(shared.leases().values(), default=0) > time.time() + HOUR)
        shared.gate.touch()
        assert job.report(0)["server"] == "deleted"  # The other job's lease has run out.


@exhaustive
def test_a_deletion_that_fails_is_the_loudest_thing_that_a_job_says(api, shared):
    with shared.held_job() as job:
        job.until(shared.has_begun)
        droplet_leases.drop(shared.cloud, shared.id, shared.other)
        api.fail(403, times=None, method="DELETE", path="/v2/droplets")
        shared.gate.touch()
        report = job.report(4)
    assert (report["finished"], report["server"]) == (True, "not deleted")
    assert f"droplet {shared.number} MAY STILL BILL" in job.said


@exhaustive
def test_a_job_that_joins_as_the_last_one_deletes_deploys_afresh(api, project):
    with serve(project.models, ["shout"]) as served:
        shared = Shared(api, project, served.http_url)
        with Started(
            project, *write_rows(project, "rows", "a", f"wait {shared.gate}", "crash")
        ) as job:
            job.until(shared.has_begun)
            api.remove_droplet(shared.number)
            shared.gate.touch()
            job.until("Starting the stack")
    assert "being deleted as this job joined" in job.said


@exhaustive
def test_a_stack_with_a_front_door_is_only_used(api, project, triton):
    shared = Shared(api, project, triton, wakeOnRequest=True)
    asked = len(api.requests)
    with Started(project, *write_rows(project, "rows", "a")) as job:
        assert job.report(0)["server"] == "left serving"
    assert (api.requests[asked:], list(shared.leases())) == ([], [shared.other])


@exhaustive
def test_a_droplet_of_a_namesake_stops_the_job_and_is_left_alone(api, project):
    deploy(api, project=project.name, ttl=8 * HOUR)
    said = project.tritonup(*write_rows(project, "rows", "a"), check=False)
    assert (said.code, "may be somebody else's" in said.stderr, deletions(api)) == (1, True, [])


@exhaustive
def test_a_job_with_changed_models_does_not_use_another_jobs_old_ones(api, project, triton):
    shared = Shared(api, project, triton, release="former")
    said = project.tritonup(*write_rows(project, "rows", "a"), check=False)
    assert (said.code, "the models have changed" in said.stderr) == (1, True), said.output
    assert (answers(project, "rows"), list(shared.leases())) == ([], [shared.other])


@exhaustive
def test_a_refused_job_still_deletes_a_dead_jobs_droplet(api, project):
    Shared(api, project, "http://127.0.0.1:9")
    api.clock_offset = HOUR
    absent = ("run", "shout", "--input", "absent.csv", "--output", "out.csv")
    api.fail(403, method="DELETE", path="/v2/droplets")
    said = project.tritonup(*absent, check=False)
    assert (said.code, "absent.csv" in said.stderr, "MAY STILL" in said.stderr) == (4, True, True)
    said = project.tritonup(*absent, check=False)
    assert (said.code, "absent.csv" in said.stderr, api.droplets) == (1, True, {})
