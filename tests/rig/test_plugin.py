"""The real engine and SDK classes, on the stand-in provider."""

import json

import pytest

from tests.rig.projects import new_project

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

PROGRAM = """
import os, pulumi, pulumi_digitalocean as do

tag = do.Tag("tag")
rule = {"protocol": "tcp", "port_range": "1-65535", "destination_addresses": ["0.0.0.0/0"]}
wall = do.Firewall("wall", tags=[tag.id], outbound_rules=[rule])
droplet = do.Droplet(
    "box", size="s-1vcpu-1gb", image="debian-12-x64", tags=[tag.id, "b"],
    user_data=pulumi.Output.secret("hush-" + os.environ["DATA"]),
)
pulumi.export("address", droplet.ipv4_address)
if os.environ.get("UNKNOWN") == "resource type":
    do.Volume("volume", region="tor1", size=1)
if os.environ.get("UNKNOWN") == "property":
    do.Droplet("other", size="s-1vcpu-1gb", image="debian-12-x64", private_networking=True)
"""


def test_resources_are_created_mended_replaced_and_destroyed(tmp_path, digitalocean):
    api = digitalocean
    api.create_delay = api.delete_delay = 0
    project = new_project(tmp_path, api, {"DATA": "1"})
    (project.path / "__main__.py").write_text(PROGRAM)
    project.init_stack("test")

    def planned(**env):
        steps = json.loads(project.pulumi("preview", "--json", env=env).stdout)["steps"]
        changes = [step for step in steps if step["op"] not in ("same", "refresh")]
        return {(step["op"], step["urn"].rsplit("::", 1)[1]) for step in changes}

    api.fail(429, method="POST", path="/v2/droplets")
    project.up("test")
    (droplet,) = api.droplets.values()
    assert api.user_data[droplet["id"]] == "hush-1"
    assert planned(DATA="2") == {("replace", "box")}

    droplet["tags"].remove("b")
    assert "1 updated" in project.up("test", "--refresh").output
    assert "b" in droplet["tags"]
    assert "hush" not in project.export("test") + project.log

    for unknown, reason in (
        ("resource type", "not know the resource"),
        ("property", "unknown prop"),
    ):
        refused = project.pulumi("preview", env={"UNKNOWN": unknown}, check=False)
        assert refused.code
        assert reason in refused.output

    api.remove_droplet(droplet["id"])
    project.destroy("test")
    assert api.leftovers() == []
