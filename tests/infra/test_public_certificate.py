"""`certificate: public` through Pulumi and the commands, against the real Pebble."""

import json
import shutil

import pytest
import requests
import tritonclient.grpc

from tests.infra.digitalocean.support import only_droplet
from tests.infra.ssh_site import ROOT, Site
from tests.rig.cache import put
from tests.rig.pebble import Pebble
from tests.support.triton import free_ports, write_scale_model
from tests.tritonup.openai import clients
from tests.tritonup_cli.ops.support import running

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive, pytest.mark.timeout(1800)]

DOMAIN = "gpu.rig.test"
ASK_OPENAI = "import openai; print(openai.OpenAI(max_retries=0).models.list().object)"


@pytest.fixture
def pebble(rig):
    with Pebble(rig) as started:
        yield started


def status_of(project, **options):
    result = project.tritonup("status", "--json", "--interval", "0.1", check=False, **options)
    return result.code, json.loads(result.stdout)


def assert_our_commands_work(project):
    assert "6" in project.tritonup("infer", "scale", "3").stdout
    port = free_ports()
    with running(project, "tunnel", "--port", port) as tunnel:
        tunnel.shows(f"http://localhost:{port + 2}/metrics")
        assert requests.get(f"http://localhost:{port}/v2/health/live", timeout=30).ok
        with tritonclient.grpc.InferenceServerClient(f"localhost:{port + 1}") as client:
            assert client.is_model_ready("scale", client_timeout=30)


def resolve_for(project, name, address):
    """Have the project's commands find `name`, without a change to this machine's own files."""
    hosts = put(project.workdir / "hosts", f"127.0.0.1 localhost\n{address} {name}\n")
    for program in ("tritonup", "curl"):
        real = shutil.which(program, path=project.env["PATH"])
        inside = f'mount --bind {hosts} /etc/hosts && exec {real} "$@"'
        script = f"#!/bin/sh\nexec unshare --mount sh -c '{inside}' - \"$@\"\n"
        put(project.workdir / "bin" / program, script, 0o755)


def test_a_droplet_is_trusted_at_its_address_until_that_is_turned_off(rig, pebble):
    api, stack = rig.digitalocean, "do-gpu"
    api.flavour = "preinstalled"
    project = rig.project(stack, config={"models": ["scale"], "openai": True, **pebble.settings})
    project.configure(stack, modelAliases=None)
    write_scale_model(project.models)
    project.set_secret(stack, "notifyUrl", "https://hooks.rig.test/secret-path")

    def open_to_all():
        [firewall] = api.firewalls.values()
        return {rule["ports"] for rule in firewall["inbound_rules"]} - {"8000-8002"}

    assert "the server renews it by itself" in project.up(stack).output
    outputs, host = project.outputs(stack), api.host(only_droplet(api)["id"])
    assert open_to_all() == {"22", "80"} and not host.accepts(80)
    stock = {"OPENAI_BASE_URL": outputs["openaiBaseUrl"], "OPENAI_API_KEY": outputs["apiKey"]}
    stock |= {"SSL_CERT_FILE": str(pebble.root_file), "NO_PROXY": "*", "no_proxy": "*"}
    python = clients.environment(clients.OPENAI)
    for variables in (stock, stock | json.loads(project.tritonup("env", "--json").stdout)):
        assert project.run(python, "-c", ASK_OPENAI, env=variables).stdout == "list\n"
    with tritonclient.grpc.InferenceServerClient(
        outputs["grpcUrl"], ssl=True, root_certificates=str(pebble.root_file)
    ) as client:
        assert client.is_server_live(headers={"authorization": f"Bearer {outputs['apiKey']}"})
    assert_our_commands_work(project)
    code, report = status_of(project)
    assert (code, report["certificate"]["served"]) == (0, True)

    project.up(stack, "--expect-no-changes")
    project.configure(stack, apiKeyVersion="2")  # Its proof meets the public certificate.
    project.up(stack)
    assert pebble.orders == 1
    assert "secret-path" not in project.log + project.export(stack)

    project.configure(stack, **dict.fromkeys(pebble.settings))
    project.up(stack)
    own = project.outputs(stack)["caCert"]
    assert outputs["caCert"].startswith(own) and own.count("BEGIN") == 1
    assert open_to_all() == {"22"}
    code, report = status_of(project)
    assert (code, report["certificate"]) == (0, None)

    project.configure(stack, **pebble.settings)
    assert "the server renews it by itself" in project.up(stack).output
    assert pebble.orders == 1
    project.destroy(stack)
    assert api.leftovers() == []


def test_an_ssh_host_moves_to_its_domain_once_that_points_at_it_and_is_left_clean(rig, pebble):
    site = Site(rig, host := rig.host(flavour="preinstalled", user="ubuntu"), models=["scale"])
    project = site.project
    write_scale_model(project.models)
    site.configure(**pebble.settings)
    assert "needs a `domain`" in site.failed_up()
    assert not host.path(ROOT).exists()

    site.configure(domain=DOMAIN)
    assert f"{DOMAIN} has no address in the DNS" in site.up()
    before = site.outputs
    assert before["httpUrl"] == f"https://{host.address}:8000"
    code, report = status_of(project)
    assert (code, report["health"]) == (1, "ready")
    assert "Point it at this server" in report["certificate"]["problem"]

    rig.services.records[DOMAIN] = host.address
    resolve_for(project, DOMAIN, host.address)
    assert "port 80 because it is already in use" in site.up()  # By the host's own nginx.
    site.sh("systemctl disable --now nginx")
    site.up()
    assert site.outputs["httpUrl"] == f"https://{DOMAIN}:8000"
    curl = ("curl", "--noproxy", "*", "--fail", "-H", f"@{project.workdir / 'key'}", "--cacert")
    put(project.workdir / "key", f"Authorization: Bearer {before['apiKey']}")
    project.run(*curl, pebble.root_file, f"{site.outputs['httpUrl']}/v2/models/scale/ready")
    own = put(
        project.workdir / "own.pem", before["caCert"].removesuffix(pebble.settings["acmeRoot"])
    )
    project.run(*curl, own, f"{before['httpUrl']}/v2/models/scale/ready")
    assert_our_commands_work(project)

    host.reboot()
    site.sh("systemctl stop tritonup-certificate.timer")
    assert "has stopped renewing" in site.up()
    assert f"certificate for {DOMAIN} is valid" in project.tritonup("status").stdout
    assert pebble.issued == 1

    project.destroy("ssh")
    assert not host.path(ROOT).exists()
    assert "tritonup" not in site.sh("find /etc/systemd; systemctl list-units --all; getent passwd")
