"""Test hosts behave like droplets, reach only the rig, and leave nothing behind."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.rig.cache import sh
from tests.rig.janitor import DISKS, cgroups_of
from tests.rig.test_digitalocean import KEY, call
from tests.support.environment import CHECKOUT

pytestmark = pytest.mark.integration

IMAGE = "nvcr.io/nvidia/tritonserver:25.11-py3"


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.exhaustive
def test_a_droplet_boots_behind_its_firewall_and_ends_when_deleted(rig):
    api = rig.digitalocean
    call(api, "POST", "tags", {"name": "web"})
    ssh = {"protocol": "tcp", "ports": "22", "sources": {"addresses": [rig.address]}}
    wall = {"name": "wall", "tags": ["web"], "inbound_rules": [ssh]}
    path = f"firewalls/{call(api, 'POST', 'firewalls', wall).json()['firewall']['id']}"
    order = {"name": "one", "region": "tor1", "tags": ["web"]}
    order |= {"size": "gpu-4000adax1-20gb", "image": "gpu-h100x1-base"}
    order["ssh_keys"] = [call(api, "POST", "account/keys", KEY).json()["ssh_key"]["id"]]
    order["user_data"] = "#cloud-config\nruncmd: [touch /root/ran]\n"
    identifier = call(api, "POST", "droplets", order).json()["droplet"]["id"]
    host = api.host(identifier)
    host.wait_until_booted()
    assert KEY["public_key"] in host.run("cat /root/ran /root/.ssh/authorized_keys").stdout
    assert host.run("command -v docker nginx rsync nvidia-ctk", check=False).stdout == ""

    def reaches_the_api(seconds):
        script = f"timeout {seconds} bash -c ': > /dev/tcp/{api.url[7:].replace(':', '/')}'"
        return host.run(script, check=False).returncode == 0

    assert host.accepts(22, timeout=60)
    assert not reaches_the_api(0.5)
    everything = {"protocol": "tcp", "ports": "0", "destinations": {"addresses": ["0.0.0.0/0"]}}
    call(api, "PUT", path, wall | {"inbound_rules": [], "outbound_rules": [everything]})
    assert reaches_the_api(60)
    assert not host.accepts(22, timeout=0.5)

    call(api, "DELETE", f"droplets/{identifier}")
    eventually(lambda: identifier not in api.droplets)
    assert not host.alive


@pytest.fixture(scope="module")
def host(rig):
    return rig.host(flavour="preinstalled", user="ubuntu")


def test_the_router_has_routes_only_to_the_rig(rig, host):
    routes = [line.split()[0] for line in sh("ip", "-n", rig.slot.name, "route").splitlines()]
    assert {rig.address, host.address} <= set(routes)
    networks = {one.rsplit(".", 1)[0] for one in (rig.address, host.private_address)}
    assert {route.rsplit(".", 1)[0] for route in routes} == networks


@pytest.mark.parametrize("for_the_rig", [True, False])
def test_a_host_reaches_only_those_servers_here_that_are_bound_for_it(rig, host, for_the_rig):
    with socket.create_server((rig.address if for_the_rig else "", 0)) as server:
        script = f": > /dev/tcp/{rig.address}/{server.getsockname()[1]}"
        assert (host.run(script, check=False).returncode == 0) == for_the_rig


def test_only_the_user_logs_in_and_only_while_the_link_is_up(host):
    def logs_in(user):
        known = f"UserKnownHostsFile={host.known_hosts_file}"
        options = ("-F", os.devnull, "-o", known, "-o", "BatchMode=yes", "-i", host.key_file)
        command = ["ssh", *options, f"{user}@{host.address}", "sudo -n true"]
        return subprocess.run(command, capture_output=True, timeout=120).returncode == 0

    with host.link_cut(reset=True):
        assert not logs_in("ubuntu")
    assert logs_in("ubuntu")
    assert not logs_in("root")


def test_a_held_lock_stops_apt(host):
    with host.apt_lock("lists"):
        assert "Could not get lock" in host.run("apt-get update", check=False).stderr
    host.run("apt-get update")


@pytest.mark.exhaustive
def test_a_container_gets_the_gpu_on_request_and_loses_it_on_daemon_reload(rig, host):
    rig.services.fail("nvcr.io", status=503)
    assert "503" in host.run(f"docker pull {IMAGE}", check=False).stderr
    rig.services.heal()
    host.run(f"docker run -d --name gpu --gpus all --ulimit memlock=-1 {IMAGE} sleep 600")
    assert "RTX 4000" in host.run("docker exec gpu nvidia-smi -L").stdout
    assert "not found" in host.run(f"docker run --rm {IMAGE} nvidia-smi", check=False).stderr
    lost = host.run("systemctl daemon-reload; docker exec gpu nvidia-smi", check=False)
    assert "Failed to initialize NVML" in lost.stdout


@pytest.mark.exhaustive
def test_an_upgraded_driver_works_only_after_a_reboot(host):
    host.run("apt-get update && apt-get install -y nvidia-driver-580")
    assert "version mismatch" in host.run("nvidia-smi", check=False).stdout
    host.reboot()
    assert "580.105.08" in host.run("nvidia-smi").stdout


@pytest.mark.exhaustive
def test_nothing_outlives_a_killed_run(rig):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    command = [CHECKOUT / "tests/rig/run", "setsid", "sh", "-c", "pwd -P; exec sleep 600"]
    with subprocess.Popen(command, start_new_session=True, **pipes) as owner:
        name = Path(owner.stdout.readline().strip()).relative_to(DISKS.resolve()).parts[0]
        processes = psutil.Process(owner.pid).children(recursive=True)
        assert "sshd" in {process.name() for process in processes}
        traces = [DISKS / name, Path("/run/netns", name), Path("/sys/class/net", name)]
        # Another rig may take the name over at once, so remember which files these are.
        made = {trace: trace.stat().st_ino for trace in [*traces, *cgroups_of(name)]}
        handles = [os.open(trace, os.O_PATH) for trace in made]  # Keeps the numbers from reuse.
        os.killpg(owner.pid, signal.SIGKILL)

    def gone(trace):
        try:
            return trace.stat().st_ino != made[trace]
        except FileNotFoundError:
            return True

    def ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(gone, made)) and all(map(ended, processes)))
    for handle in handles:
        os.close(handle)
