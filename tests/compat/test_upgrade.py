"""Today's code takes over a stack that a release deployed, through the real Pulumi CLI."""

import shutil
import sys
from datetime import datetime, timedelta

import pytest

from tests.compat.old_stack import is_default_provider
from tests.compat.releases import RELEASES, code_of, record_of
from tests.compat.targets import TARGETS
from tests.rig.aws.fixtures import needs_instances
from tests.rig.rig import unavailable
from tests.support.environment import CHECKOUT
from tritonup import conda

pytestmark = pytest.mark.integration

_NO_HOSTS = unavailable()
needs_hosts = pytest.mark.skipif(bool(_NO_HOSTS), reason=_NO_HOSTS or "")
needs_conda = pytest.mark.skipif(not conda.client(), reason="the cluster needs micromamba")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux.")
exhaustive = pytest.mark.exhaustive
each_release = pytest.mark.parametrize("release", RELEASES)
NEEDS = {
    "local": [needs_linux],
    "digitalocean": [needs_hosts],
    "ssh": [needs_hosts],
    "sagemaker": [needs_instances],
    "kubernetes": [needs_hosts, needs_conda],
}

RENTED = ("digitalocean", "sagemaker")
CONFIG_MAP = "kubernetes:core/v1:ConfigMap"
IMMUTABLE = (
    "aws:sagemaker/model:Model",
    "aws:sagemaker/endpointConfiguration:EndpointConfiguration",
)
# Kubernetes and SageMaker have no sentence for a restart: the preview updates one of these.
RUNS_TRITON = ("kubernetes:apps/v1:Deployment", "aws:sagemaker/endpoint:Endpoint")
HARMLESS_STEPS = ("same", "create", "update", "read", "refresh")


def each_target(*in_ci):
    cases = [
        pytest.param(target, marks=needs if target in in_ci else [*needs, exhaustive])
        for target, needs in NEEDS.items()
    ]
    return pytest.mark.parametrize("target", cases)


@pytest.fixture
def stack(release, target, tmp_path):
    with TARGETS[target](code_of(release), tmp_path) as made:
        made.deploy(code_of(release))
        yield made


@each_release
@each_target("local", "digitalocean")
def test_up_keeps_all_that_the_release_deployed(stack, release, target):
    resources, running = stack.resources(), stack.running()
    outputs, recorded = stack.project.outputs(stack.name), record_of(release)["outputs"][target]
    assert stack.output_kinds() == recorded
    assert stack.ask("status", "--interval", "0.1")["health"] == "ready"
    cost = stack.ask("cost")
    if target in RENTED:
        assert (cost["state"], cost["deploymentId"]) == ("billing", outputs["deploymentId"])
        assert (cost["hourlyUsd"], cost["budgetUsd"]) == (outputs["hourlyUsd"], 14)
    else:
        assert cost["state"] == "rents nothing"

    preview = stack.upgrade()
    stack.project.up(stack.name, "--expect-no-changes")

    after = stack.resources()
    renewed = with_new_scripts(resources, after)
    assert planned_losses(preview) - renewed == set()
    assert lost(resources, after) - renewed == set()
    restarted = {name for name, now in stack.running().items() if now != running[name]}
    assert restarted == ({"triton"} if announces_a_restart(preview) else set())
    assert recorded.items() <= stack.output_kinds().items()
    now = stack.project.outputs(stack.name)
    if target in RENTED:  # Another clock may count it.
        ends = [datetime.fromisoformat(one.pop("expiresAt")) for one in (outputs, now)]
        assert abs(ends[0] - ends[1]) < timedelta(minutes=2)
        assert stack.ask("cost")["startedAt"] == cost["startedAt"]
    assert {name: now[name] for name in outputs} == outputs
    assert stack.ask("infer", "scale", "5") == {"y": [10]}

    stack.project.destroy(stack.name)
    assert stack.leftovers() == []


@each_release
@each_target("local")
def test_destroy_works_straight_from_the_releases_state(stack):
    assert stack.leftovers() != []

    with stack.run_by(CHECKOUT, roles=["providers"]):
        stack.project.destroy(stack.name)

    assert stack.leftovers() == []
    assert stack.resources() == {}


@each_release
@exhaustive
@needs_instances
@pytest.mark.parametrize("image", ["25.04", "25.09"])
def test_on_sagemaker_new_scripts_replace_only_the_model_and_its_config(release, image, tmp_path):
    """A Python model with a secret carries our scripts in its archive, and AWS edits no model."""
    code = code_of(release)
    with TARGETS["sagemaker"](code, tmp_path) as stack:
        stack.project.configure(stack.name, image=image)
        stack.project.set_secret(stack.name, "env.HF_TOKEN", "hf_only_for_this_test")
        stack.deploy(code)
        resources, running = stack.resources(), stack.running()

        preview = stack.upgrade()

        changed = container_scripts(code, image) != container_scripts(CHECKOUT, image)
        allowed = {urn for urn, one in resources.items() if changed and one["type"] in IMMUTABLE}
        assert planned_losses(preview) == lost(resources, stack.resources()) == allowed
        assert (stack.running() != running) == announces_a_restart(preview) == changed
        assert stack.ask("infer", "scale", "5") == {"y": [10]}
        stack.project.destroy(stack.name)
        assert stack.leftovers() == []


@exhaustive
@needs_linux
@pytest.mark.parametrize(("release", "target"), [("ee3d050", "local")])
def test_a_silent_restart_and_a_renamed_resource_are_noticed(stack, release, tmp_path):
    damaged = shutil.copytree(code_of(release), tmp_path / "damaged")
    source = damaged / "infra/local.py"
    resources, running = stack.resources(), stack.running()

    always = source.read_text().replace("bool(changed(_olds, _news, keys))", "True")
    source.write_text(always.replace("bool(_restart_reasons(_olds, _news))", "True"))
    assert not announces_a_restart(stack.upgrade(damaged))
    assert stack.running() != running
    assert lost(resources, stack.resources()) == set()

    source.write_text(always.replace('f"{name}-server"', 'f"{name}-process"'))
    preview = stack.upgrade(damaged)
    [server] = [urn for urn in resources if urn.endswith("::triton-server")]
    assert planned_losses(preview) == lost(resources, stack.resources()) == {server}


def container_scripts(code, image):
    files = list(code.glob("tritonup/**/sagemaker/container/*"))
    if image < "25.08":  # It runs `activate` itself, and so needs none of the other scripts.
        files = [file for file in files if file.name in ("activate", "enter.py")]
    return {file.name: file.read_text() for file in files if file.is_file()}


def lost(before, after):
    """Deleted or replaced. Some providers give a replacement the old id, but not the old date."""
    return {
        urn
        for urn, old in before.items()
        if urn not in after or any(old.get(key) != after[urn].get(key) for key in ("id", "created"))
    }


def planned_losses(preview):
    harmful = (step["urn"] for step in preview["steps"] if step["op"] not in HARMLESS_STEPS)
    return {urn for urn in harmful if not is_default_provider(urn)}


def with_new_scripts(before, after):
    """Pods read their scripts from an immutable ConfigMap, so other scripts need another one."""
    maps = (urn for urn in before.keys() & after.keys() if before[urn]["type"] == CONFIG_MAP)
    return {urn for urn in maps if before[urn]["inputs"]["data"] != after[urn]["inputs"]["data"]}


def announces_a_restart(preview):
    said = " ".join(one["message"] for one in preview.get("diagnostics", ()))
    updated = [step["oldState"]["type"] for step in preview["steps"] if step["op"] == "update"]
    return "Triton restarts" in said or any(kind in RUNS_TRITON for kind in updated)
