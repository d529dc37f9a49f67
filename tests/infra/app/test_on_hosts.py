"""The example on a droplet and on an own host."""

import json

import pytest
import requests

from provisioning import layout
from tests.infra.app.support import (
    BROKEN,
    GOOD_IN_V1,
    GOOD_IN_V2,
    add_example,
    every_row_is_answered,
    positive,
    registry,
    run_client,
)
from tests.infra.ssh_site import STACK, Site
from tests.support.triton import free_ports, wait_for, write_scale_model
from tests.tritonup.app.support import KEY
from tests.tritonup_cli.ops.support import as_json, running
from tritonup.client import connect

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

PUBLIC = (
    'Triton(config=TritonConfig(http_address="0.0.0.0", http_port=8015, grpc_address="0.0.0.0", '
    "grpc_port=8016, allow_sagemaker=True))"
)


def ask_to_be_public(script):
    code = script.read_text().replace("import Triton", "import Triton, TritonConfig")
    script.write_text(code.replace("Triton()", PUBLIC))


def public_listeners(host):
    """The programs that listen on the host's own network, by port."""
    rows = [line.split() for line in host.run("ss -Hltnp").stdout.splitlines()]
    return {
        int(row[3].rpartition(":")[2]): row[5].split('"')[1]
        for row in rows
        if not row[3].startswith(("127.", "[::1]"))
    }


def test_an_app_on_a_droplet_is_behind_the_gateway_and_under_the_guard(rig, tmp_path):
    rig.digitalocean.flavour = "preinstalled"
    with registry(rig.address) as url:
        config = {"app": "app/server_v2.py", "env": {"WEIGHTS_URL": url}, "idleTimeout": "4h"}
        project = rig.project("do-gpu", config=config)
        folder = add_example(project)
        ask_to_be_public(folder / "server_v2.py")
        (folder / ".env").write_text(f"WANDB_API_KEY={KEY}")
        project.set_secret("do-gpu", "env.WANDB_API_KEY", KEY)
        project.up("do-gpu")
        outputs = project.outputs("do-gpu")
        host = rig.digitalocean.host(int(outputs["dropletId"]))
        assert outputs["models"] == ["predictor_a"]
        assert positive(outputs, version="2") == GOOD_IN_V2

        (ca := tmp_path / "ca.pem").write_text(outputs["caCert"])
        key = {"Authorization": f"Bearer {outputs['apiKey']}"}
        every_row_is_answered(outputs, weight=4, headers=key, verify=ca)

        def post(path, headers):
            full = f"{outputs['httpUrl']}/v2/{path}"
            return requests.post(full, headers=headers, verify=ca, timeout=60).status_code

        assert post("models/predictor_a/infer", {}) == 401
        assert post("repository/models/predictor_a/unload", key) == 403
        nginx = dict.fromkeys((80, 8000, 8001, 8002), "nginx")  # 80 is the host's own site.
        assert public_listeners(host) == {22: "sshd", **nginx}

        def requests_seen_by_the_guard():
            host.run("systemctl start tritonup-guard.service")
            state = host.run("cat /var/lib/tritonup-guard/state.json").stdout
            return json.loads(state)["finished_requests"]

        before, port = requests_seen_by_the_guard(), free_ports()
        with running(project, "tunnel", "--port", port) as tunnel:
            tunnel.shows("The tunnel is open")
            for address in (f"http://localhost:{port}", f"grpc://localhost:{port + 1}"):
                assert run_client(project, address)[0] == "good: negative 0.02, positive 0.98"
        assert requests_seen_by_the_guard() == before + 2
        assert as_json(project, "status", "--interval", "0.1")["health"] == "ready"
        project.up("do-gpu", "--expect-no-changes")

        (folder / "classifier.py").write_text(BROKEN)
        failed = project.up("do-gpu", check=False)
        assert failed.code
        assert "RuntimeError: The registry refuses [hidden]" in failed.output
        assert "The previous release serves again." in failed.output
        assert positive(outputs) == GOOD_IN_V2

    assert "RuntimeError: The registry" in project.tritonup("logs", "-n", "500").stdout
    on_the_host = host.run(
        "journalctl --all --no-pager; cat /proc/[0-9]*/cmdline || true; "
        "docker inspect $(docker ps -q) $(docker images -q); "
        f"find {layout.MODELS}/store -type f -exec cat {{}} +"
    ).stdout
    assert "The registry refuses" in on_the_host
    assert KEY not in on_the_host + project.log + project.export("do-gpu")

    project.destroy("do-gpu")
    assert rig.digitalocean.leftovers() == []


def test_an_app_on_an_own_host_is_private_goes_back_outlives_a_reboot_and_gives_way_to_models(rig):
    host = rig.host(flavour="preinstalled", user="ubuntu")
    site = Site(rig, host, app="app/server_v1.py")
    folder = add_example(site.project)
    ask_to_be_public(folder / "server_v1.py")
    site.up()
    assert positive(site.outputs, version="1") == GOOD_IN_V1
    assert site.request("POST", "/v2/models/predictor_a/infer", headers={})[0] == 401
    assert site.request("POST", "/v2/repository/models/predictor_a/unload")[0] == 403
    assert set(public_listeners(host).values()) == {"sshd", "nginx"}

    with registry(rig.address) as url:
        site.configure(app="app/server_v2.py", env={"WEIGHTS_URL": url})
        site.project.set_secret(STACK, "env.WANDB_API_KEY", KEY)
        site.up()
        assert positive(site.outputs, version="2") == GOOD_IN_V2

        (folder / "classifier.py").write_text(BROKEN)
        failed = site.project.up(STACK, check=False)
        assert failed.code and "/provisioning/" not in failed.output  # No traceback of ours.
        assert "RuntimeError: The registry refuses [hidden]" in failed.output
        assert "The previous release serves again." in failed.output

        host.reboot()
        with connect(site.outputs) as client:
            wait_for(client.ready)
        assert positive(site.outputs) == GOOD_IN_V2

    write_scale_model(site.project.models)
    site.configure(app=None, models=["scale"])
    assert "`app` is set or removed" in site.up()
    assert (site.outputs["models"], site.scaled()) == (["scale"], 2)

    site.project.destroy(STACK)
    assert not host.accepts(8000)
    assert not host.path(layout.ROOT).exists()
