"""`monthlyBudgetUsd`, leases and lists of sizes through the real Pulumi CLI."""

import shutil
import time

import pytest

from tests.infra.digitalocean.support import H100, SMALL, ledger_of, only_droplet, refusal
from tests.rig.projects import new_project, scratch_project
from tests.support.triton import write_scale_model
from tests.tritonup.guard.support import HOUR, until
from tests.tritonup_cli.guard.support import as_json
from tritonup.guard import leases, months

pytestmark = pytest.mark.integration

ID_PROGRAM = """\
import pulumi
from infra.month import month_record
from tritonup.targets.digitalocean.api import DigitalOceanApi
from tritonup.targets.digitalocean.month_tags import TagStore

pulumi.export("monthId", month_record(TagStore(DigitalOceanApi.from_environment())).id)
"""


@pytest.fixture
def project(tmp_path, digitalocean):
    """Its program only finds the id."""
    project = new_project(tmp_path / "first", digitalocean)
    (project.path / "__main__.py").write_text(ID_PROGRAM)
    project.init_stack("do-gpu", monthlyBudgetUsd=20)
    return project


def id_after_up(project, stack="do-gpu"):
    project.up(stack)
    found = project.outputs(stack)["monthId"]
    project.destroy(stack)
    return found


def test_the_id_outlives_destroy_and_a_rename_and_a_copy_gets_its_own(
    project, digitalocean, tmp_path
):
    first = id_after_up(project)
    shutil.copytree(project.path, tmp_path / "copy/project", symlinks=True)
    copy = new_project(tmp_path / "copy", digitalocean)  # With the same name and salt.
    copy.pulumi("stack", "init", "do-gpu")
    assert id_after_up(copy) != first
    project.pulumi("stack", "rename", "nightly")
    assert id_after_up(project, "nightly") == first


@pytest.mark.exhaustive
def test_the_id_follows_the_stack_and_not_its_former_names(project, digitalocean):
    first = id_after_up(project)
    project.pulumi("stack", "rm", "--yes", "--preserve-config")
    project.pulumi("stack", "init", "do-gpu")
    assert id_after_up(project) == first

    project.pulumi("stack", "rename", "organization/renamed/nightly")
    for path in (project.path / "Pulumi.yaml", project.files.stack_file("nightly")):
        path.write_text(path.read_text().replace(project.name, "renamed"))
    project.name = "renamed"
    assert id_after_up(project, "nightly") == first
    project.pulumi("stack", "rename", "weekly", "--stack", "nightly")
    assert id_after_up(project, "weekly") == first
    project.init_stack("nightly", monthlyBudgetUsd=20)
    assert id_after_up(project, "nightly") != first
    assert sum(f":stacks:{first}:" in tag for tag in digitalocean.tags) == 3


@pytest.mark.exhaustive
def test_the_preview_probes_the_scopes_and_stores_nothing(tmp_path, digitalocean):
    project = scratch_project(tmp_path, api=digitalocean, config={"models": ["scale"]})
    write_scale_model(project.models)
    project.configure("do-gpu", monthlyBudgetUsd=20, budgetUsd=None, size=[SMALL, H100])
    shown = project.pulumi("preview").output
    for said in ("Worst case: $20.00 a month", "Month: $20.00 of the $20.00", f"tries {H100}"):
        assert said in shown
    reader = digitalocean.new_token("sizes:read", "regions:read", "tag:read")
    refused = project.pulumi("preview", check=False, env={"DIGITALOCEAN_TOKEN": reader})
    assert "lacks tag:create, which `monthlyBudgetUsd` needs" in refused.output
    assert not digitalocean.tags


@pytest.fixture
def early_in_a_month(api):
    api.flavour = "preinstalled"
    api.clock_offset = months.start(months.of(time.time()) + 1) + HOUR - time.time()
    yield
    api.clock_offset = 0


@pytest.mark.exhaustive
def test_a_month_holds_across_a_lost_job_destroy_and_a_rename(rig, api, early_in_a_month):
    settings = {"monthlyBudgetUsd": 20, "budgetUsd": None, "idleTimeout": None}
    project = rig.project("do-gpu", config={"models": ["scale"], "size": [SMALL, H100], **settings})
    write_scale_model(project.models)
    api.out_of_stock.add(SMALL)
    job = {leases.JOB_VARIABLE: "a" * 16}

    def an_hour_passes(request, _):  # Its lease then ends as soon as the guard is armed.
        if (request.method, request.path, request.status) == ("POST", "/v2/droplets", 202):
            api.clock_offset += HOUR

    api.observer = an_hour_passes
    assert "A job rents this droplet" in project.up("do-gpu", env=job, check=False).output
    until(lambda: not api.droplets, 240)
    api.observer = None
    gone = as_json(project, "cost")
    assert (gone["cause"], gone["month"]["reservedUsd"]) == ("lease", 0)
    assert 4.41 < gone["month"]["spentUsd"] < 5

    project.up("do-gpu")
    outputs, droplet = project.outputs("do-gpu"), only_droplet(api)
    assert (outputs["size"], outputs["hourlyUsd"]) == (H100, 4.41)
    api.out_of_stock.clear()  # The first choice has stock again, and a job finds a server.
    project.up("do-gpu", "--expect-no-changes", env=job)
    assert (only_droplet(api)["id"], ledger_of(droplet).leased) == (droplet["id"], False)
    project.tritonup("infer", "scale", "5")
    shown = as_json(project, "cost")
    assert shown["rows"] >= 1
    assert shown["month"]["leftUsd"] < 0.01 and shown["month"]["reservedUsd"] > 14

    project.destroy("do-gpu")
    project.pulumi("stack", "rename", "nightly")
    month = as_json(project, "cost")["month"]
    assert month["spentUsd"] > gone["month"]["spentUsd"] + 0.35
    assert (month["reservedUsd"], len(month["days"])) == (0, 1)
    project.pulumi("stack", "rename", "do-gpu")
    project.configure("do-gpu", monthlyBudgetUsd=4.5)
    assert "has used its monthly budget of $4.50" in refusal(project)
    project.destroy("do-gpu")
    assert api.leftovers(tags=True) == []
