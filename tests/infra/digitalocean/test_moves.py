"""Changes of size and region that go wrong, on real hosts. `test_renting.py` is the quick twin."""

import pytest

from tests.compat.old_stack import write_old_project
from tests.compat.releases import code_of
from tests.infra.digitalocean.support import (
    BOTH_USD,
    H100,
    SMALL,
    assert_another_team_is_refused,
    ledger_of,
    only_droplet,
    refusal,
    resources,
)
from tests.rig import projects
from tests.support.triton import write_scale_model

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]


def answer(project):
    return project.tritonup("infer", "scale", "5").stdout.strip()


@pytest.fixture
def project(rig, api):
    api.flavour = "preinstalled"
    project = rig.project("do-gpu", config={"models": ["scale"]})
    write_scale_model(project.models)
    project.up("do-gpu")
    return project


@pytest.fixture
def old_project(rig, api):
    """Deployed by version 1."""
    api.flavour, code = "preinstalled", code_of("ee3d050")
    project = projects.new_project(write_old_project(code, rig.new_workdir()), api)
    projects.add_stack(project, "do-gpu", projects.droplet_settings(api) | {"models": ["scale"]})
    project.up("do-gpu", env={"PYTHONPATH": str(code)})
    assert "triton-droplet" in resources(project)
    return project


def test_the_old_droplet_serves_on_when_the_new_one_fails_its_proof(project, api):
    old, before = only_droplet(api), project.outputs("do-gpu")
    project.configure("do-gpu", size=H100)
    write_scale_model(project.models, factor="no number")
    assert "could not convert" in refusal(project)
    assert [ledger_of(one).meter.hourly_usd for one in api.droplets.values()] == [BOTH_USD] * 2
    assert answer(project) == "y: [10.0]"
    assert project.outputs("do-gpu")["dropletId"] == str(old["id"])

    project.configure("do-gpu", size=SMALL)
    write_scale_model(project.models, factor=3)
    project.up("do-gpu")
    assert (only_droplet(api)["id"], ledger_of(old).meter.hourly_usd) == (old["id"], 0.76)
    assert project.outputs("do-gpu")["sshHostKey"] == before["sshHostKey"]
    assert answer(project) == "y: [15.0]"
    project.up("do-gpu", "--expect-no-changes")
    project.destroy("do-gpu")
    assert api.leftovers(tags=True) == []


def test_a_refusal_after_the_quota_took_the_old_droplet_keeps_the_spend(old_project, api):
    project, first = old_project, ledger_of(only_droplet(api))
    before = project.outputs("do-gpu")
    api.gpu_limit, api.delete_delay = 1, 5

    def sell_out(request, _):  # After the listing has shown stock.
        if request.method == "DELETE" and request.status == 204:
            api.out_of_stock.add(H100)

    api.observer = sell_out
    project.configure("do-gpu", size=H100)
    assert "deletes the old droplet first" in project.pulumi("preview").output
    assert "The next `pulumi up` continues the budget" in refusal(project)
    assert api.droplets == {}
    assert "Size is not available" in refusal(project)

    api.observer = None
    api.out_of_stock.clear()
    project.up("do-gpu")
    second, after = ledger_of(only_droplet(api)), project.outputs("do-gpu")
    assert (second.started, second.meter.hourly_usd) == (first.started, 4.41)
    assert second.meter.accrued_usd > 0
    assert (after["apiKey"], after["caCert"]) == (before["apiKey"], before["caCert"])
    assert answer(project) == "y: [10.0]"
    project.up("do-gpu", "--expect-no-changes")
    project.destroy("do-gpu")
    assert api.leftovers(tags=True) == []


def test_another_team_cannot_make_a_version_1_stack_lose_its_droplet(old_project, api):
    project, before = old_project, old_project.outputs("do-gpu")
    recorded = resources(project)
    assert_another_team_is_refused(project, api, "up", "refresh", "destroy")
    assert resources(project) == recorded

    # Without a preview, Pulumi's provider has forgotten its resources by the time of the refusal.
    assert_another_team_is_refused(project, api, "destroy --skip-preview")
    covered = []
    api.observer = lambda *_: covered.append(bool(api.firewalls))
    project.up("do-gpu")
    assert set(covered) == {True}
    assert project.outputs("do-gpu") == before | {"size": SMALL}
    assert sorted(left.split()[0] for left in api.leftovers()) == ["droplet", "firewall", "key"]
    assert answer(project) == "y: [10.0]"
    project.destroy("do-gpu")
    assert api.leftovers(tags=True) == []
