"""A Python model whose process dies on a host that Pulumi has deployed."""

import json
import time

import pytest

from provisioning import layout
from tests.infra.ssh_site import Site
from tests.provisioning.served_host import KILL_MODELS
from tests.support.load import ask
from tests.support.triton import wait_for, write_scale_model
from tests.tritonup_cli.ops.support import as_json
from tritonup.client import connect

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

DIE_ONCE = """import os
if os.path.exists("/root/.cache/die"):
    os.remove("/root/.cache/die")
    os._exit(1)
"""
# Its worker outlives it, with the same name and arguments, as a child of Triton.
FORK = "if not __import__('os').fork(): __import__('time').sleep(900)\n        self.factor ="


def log(host):
    return host.run(f"journalctl --sync; journalctl -u {layout.TRITON_UNIT} -o cat").stdout


def container(host):
    return host.run(f"docker ps --quiet --filter name={layout.CONTAINER}").stdout


def assert_status_shows_it_and_up_mends_it(project, stack, host):
    """After so many restarts that the host's next is far off."""
    host.run(f"echo {f'{time.monotonic()} ' * 100} > {layout.REVIVALS}; {KILL_MODELS}")
    wait_for(lambda: "in the last hour: 100. The next comes" in log(host))
    report = as_json(project, "status", "--stack", stack, code=1)
    assert (report["health"], report["models"][0]["ready"]) == ("degraded", False)
    assert "A process behind scale has died" in report["notes"][0]
    assert "because a model's process has died" in project.up(stack).output
    assert as_json(project, "status", "--stack", stack)["health"] == "ready"
    with connect(project.outputs(stack)) as client:
        assert ask(client, "scale") == 2
    assert not host.path(layout.REVIVALS).exists()


def test_a_droplet_mends_it_and_stays_idle(rig):
    rig.digitalocean.flavour = "preinstalled"
    project = rig.project("do-gpu", config={"models": ["scale"], "idleTimeout": "4h"})
    write_scale_model(project.models)
    project.up("do-gpu")
    outputs = project.outputs("do-gpu")
    host = rig.digitalocean.host(int(outputs["dropletId"]))

    def last_used():
        host.run("systemctl start tritonup-guard.service")
        return json.loads(host.path("/var/lib/tritonup-guard/state.json").read_text())["last_used"]

    idle_since = wait_for(lambda: (first := last_used()) == last_used() and first)
    before = container(host)
    host.run(KILL_MODELS)
    with connect(outputs) as client:
        wait_for(lambda: last_used() and container(host) != before and client.ready("scale"))
    assert last_used() == idle_since
    assert "A process behind scale has died. Restarting" in project.tritonup("logs").stdout
    assert_status_shows_it_and_up_mends_it(project, "do-gpu", host)
    project.destroy("do-gpu")


def test_an_own_host_mends_a_model_that_forks_and_dies_again_as_it_loads(rig):
    site = Site(rig, rig.host(flavour="preinstalled"), models=["scale"])
    code = write_scale_model(site.project.models) / "1/model.py"
    code.write_text(DIE_ONCE + code.read_text().replace("self.factor =", FORK))
    site.up()
    site.sh(f"touch {layout.ROOT}/cache/die; {KILL_MODELS}")
    wait_for(lambda: not site.host.path(f"{layout.ROOT}/cache/die").exists())
    assert wait_for(site.scaled) == 2
    assert "died while it loaded. Restarting" in log(site.host)
    assert_status_shows_it_and_up_mends_it(site.project, "ssh", site.host)
    site.project.destroy("ssh")
    assert (
        site.sh("ls -d /run/tritonup* || true; grep -las 'revive[.]py' /proc/*/cmdline || true")
        == ""
    )
