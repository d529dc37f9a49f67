"""The parts of provisioning, without Pulumi, on one bare host that starts as a droplet does."""

import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from provisioning import apt, credentials, hostkey, image, layout, tenancy
from provisioning.connection import (
    Access,
    HostKeyError,
    HostUnreachableError,
    LoginError,
    connect,
)
from provisioning.plan import Needs
from provisioning.prepare import prepare
from provisioning.progress import Progress
from provisioning.sync import sync
from tests.rig.apt import DRIVER
from tests.support.triton import wait_for, write_scale_model
from tritonup.errors import DeployError
from tritonup.images import STANDARD
from tritonup.progress import silent
from tritonup.repository import build_release

pytestmark = pytest.mark.integration

TOOLKIT = "https://nvidia.github.io/libnvidia-container"
NEEDS = Needs(STANDARD.name, True, True, 8000, TOOLKIT, {})


@pytest.fixture(scope="module")
def keys():
    return SimpleNamespace(**{n: credentials.new_key_pair() for n in ("login", "once", "lasting")})


@pytest.fixture(scope="module")
def host(rig, keys):
    user_data = hostkey.user_data(keys.once)
    return rig.host(user_data=user_data, public_keys=[keys.login.public], wait=False)


@pytest.fixture(scope="module")
def access(host, keys):
    unsettled = Access(host.address, private_key=keys.login.private)
    settled = hostkey.settle(unsettled, one_use=keys.once.public, lasting=keys.lasting)
    host.wait_until_booted()
    return settled


@pytest.fixture
def remote(access):
    with connect(access) as connected:
        tenancy.claim(connected, tenancy.Claim("owner", "token", "project/stack"))
        yield connected


@pytest.fixture
def user(host, access, tmp_path):
    """Makes a key as people do, which `lab` may log in with. Returns access with that key."""
    host.run("id lab || useradd -m -s /bin/sh lab; mkdir -p ~lab/.ssh")
    host.run("echo 'lab ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/lab")
    known_hosts = tmp_path / "known hosts"
    # Not the kind of key that the host shows by preference.
    ecdsa = "/etc/ssh/ssh_host_ecdsa_key"
    key = host.run(
        f"[ -e {ecdsa} ] || ssh-keygen -qt ecdsa -N '' -f {ecdsa}; cat {ecdsa}.pub"
    ).stdout
    known_hosts.write_text(f"# A comment\n{host.address} {key}")
    subprocess.run(["ssh-keygen", "-qHf", known_hosts], check=True, capture_output=True)

    def make(kind="ed25519", passphrase=""):
        key = tmp_path / f"my {kind} key"
        subprocess.run(["ssh-keygen", "-qa1", "-t", kind, "-N", passphrase, "-f", key], check=True)
        host.run("cat > ~lab/.ssh/authorized_keys", input=key.with_suffix(".pub").read_text())
        return Access(host.address, 22, "lab", key_file=str(key), known_hosts_file=str(known_hosts))

    return make


def log_in(access):
    with connect(access) as remote:
        return remote.run("id -un", doing="ask").stdout.strip()


def sync_folder(remote, folder, report=silent):
    release = build_release(folder)
    changed = sync(remote, release, release.id, Progress(remote, report))
    return changed, f"{layout.RELEASES}/{release.id}"


def test_after_the_first_login_only_the_lasting_host_key_is_accepted(host, access, keys):
    assert access.host_keys == (keys.lasting.public,) == (host.host_key,)
    with pytest.raises(HostKeyError, match="has changed"):
        log_in(replace(access, host_keys=(keys.once.public,)))
    assert keys.lasting.private.splitlines()[3] not in host.run("journalctl -o cat --all").stdout


@pytest.mark.parametrize("shown", ["once", "lasting"])
def test_an_interrupted_swap_is_finished(host, access, keys, shown):
    key = "/etc/ssh/ssh_host_ed25519_key"
    host.run(
        f"rm {key}.pub; echo half > {key}.new; cat > {key}", input=getattr(keys, shown).private
    )
    assert log_in(hostkey.settle(access, one_use=keys.once.public, lasting=keys.lasting)) == "root"
    assert host.host_key == keys.lasting.public


def test_a_failure_shows_the_command_and_the_end_of_its_output(remote):
    with pytest.raises(
        DeployError, match=r"Could not count\. `seq 500; exit 7` exited with 7"
    ) as e:
        remote.run("seq 500; exit 7", doing="count", stdin=b"unread" * 2_000_000)
    assert str(e.value).endswith("  499\n  500") and "\n  400\n" not in str(e.value)


def test_a_command_past_its_deadline_is_ended_on_the_host_too(host, remote):
    with pytest.raises(DeployError, match="did not finish"):
        remote.run("sleep 4321 | cat", doing="wait", timeout=0.3)
    wait_for(lambda: "sleep 4321" not in host.run("ps -eo args").stdout)


def test_a_file_arrives_whole_under_any_name_and_with_its_mode(host, remote):
    path, content = "/opt/new/it's $(here)", os.urandom(3_000_000)
    remote.write(path, content, mode=0o640)
    assert host.path(path).read_bytes() == content
    assert host.path(path).stat().st_mode & 0o777 == 0o640
    assert len(list(host.path("/opt/new").iterdir())) == 1


def test_a_long_step_keeps_reporting_and_touching_the_activity_file(host, remote, monkeypatch):
    monkeypatch.setattr("provisioning.progress._BEAT_SECONDS", 0.05)
    activity, lines = host.path(layout.ACTIVITY_FILE), []
    with Progress(remote, lines.append).step("Pulling"):
        activity.unlink()
        wait_for(lambda: activity.exists() and len(lines) > 1)
    assert lines[0] == "Pulling" and lines[1].startswith("Pulling (")


def test_a_broken_link_ends_a_command_and_a_wait_outlasts_it(host, access, remote):
    with ExitStack() as cut:
        cutter = threading.Timer(0.3, lambda: cut.enter_context(host.link_cut(reset=True)))
        cutter.start()
        with pytest.raises(HostUnreachableError, match="was lost"):
            remote.run("sleep 100", doing="wait", timeout=200)
        cutter.join()
        with connect(access, wait=120, report=lambda _: cut.close()) as again:
            assert again.run("echo back", doing="ask").stdout == "back\n"


def test_a_bare_host_gets_what_it_lacks_though_apt_is_locked(rig, host, remote):
    host.run('mkdir -p /etc/docker; echo \'{"labels": ["mine=1"]}\' > /etc/docker/daemon.json')
    lines = []
    with ExitStack() as lock:
        lock.enter_context(host.apt_lock("lists"))

        def report(line):
            lines.append(line)
            if "apt's lock" in line:
                lock.close()

        facts = prepare(remote, NEEDS, Progress(remote, report))
    assert "Waiting for another program to release apt's lock" in lines
    assert "nvidia" in facts.runtimes
    assert "mine=1" in host.run("docker info --format '{{.Labels}}'").stdout
    assert host.run("systemctl is-enabled nginx", check=False).stdout == "disabled\n"
    assert not host.accepts(80) and "Started" not in host.run("journalctl -u nginx").stdout

    lines.clear()
    prepare(remote, NEEDS, Progress(remote, lines.append))
    assert lines == ["Examining the host"]


def test_no_upgrade_replaces_a_rented_hosts_driver(host, remote):
    assert "kept back:\n  nvidia-driver-580" in host.run("apt-get upgrade -y").stdout
    assert DRIVER in host.run("nvidia-smi").stdout


def test_an_install_that_would_touch_a_protected_package_is_refused(host, remote):
    # `gpg` stands for the driver: installing `gnupg` would bring a new version of it.
    with pytest.raises(DeployError, match="would upgrade the loaded NVIDIA driver"):
        apt.install(remote, ["gnupg"], protected=["gpg:amd64"], report=silent)
    assert host.run("command -v gpg", check=False).returncode


def test_a_registry_that_fails_is_tried_again_and_a_wrong_tag_is_not(rig, remote):
    lines = []
    with pytest.raises(DeployError, match=r"(?s)docker pull.*Check the `image` setting"):
        image.pull(remote, STANDARD.name + "x", Progress(remote, lines.append))
    assert len(lines) == 1

    def heal(line):
        if "starts again" in line:
            rig.services.heal()

    rig.services.fail("nvcr.io", status=500)
    image.pull(remote, STANDARD.name, Progress(remote, heal))
    assert image.probe(remote, STANDARD.name).backends == {"python"}


def test_a_sync_sends_only_what_changed_and_leaves_no_key_here(host, remote, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    weights = write_scale_model(tmp_path / "models") / "1/odd name $x.bin"
    weights.write_bytes(os.urandom(20_000_000))
    _, first = sync_folder(remote, tmp_path / "models")
    with weights.open("r+b") as file:
        file.write(b"changed")
    lines = []
    _, second = sync_folder(remote, tmp_path / "models", lines.append)
    assert " kB, and verified" in lines[-1]
    assert host.path(f"{second}/scale/1/{weights.name}").read_bytes() == weights.read_bytes()
    assert not host.path(f"{first}/scale/1/{weights.name}").read_bytes().startswith(b"changed")
    assert not list((tmp_path / "tmp").iterdir())


def test_a_file_that_is_wrong_despite_its_size_and_time_is_sent_again(host, remote, tmp_path):
    write_scale_model(tmp_path, factor=7)
    _, folder = sync_folder(remote, tmp_path)
    assert sync_folder(remote, tmp_path) == (False, folder)
    factor = f"{folder}/scale/1/factor.txt"
    host.run(f"cp -p {factor} /tmp/was; printf 9 > {factor}; touch -r /tmp/was {factor}")
    assert sync_folder(remote, tmp_path) == (True, folder)
    assert host.path(factor).read_text() == "7"


def test_rsync_trusts_only_the_key_that_the_connection_verified(remote, keys, tmp_path):
    write_scale_model(tmp_path, factor=8)
    remote.host_key = keys.once.public
    with pytest.raises(DeployError, match="Host key verification failed"):
        sync_folder(remote, tmp_path)


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_a_user_with_sudo_logs_in_by_a_key_file_and_hashed_known_hosts(user, kind, tmp_path):
    write_scale_model(tmp_path / "models", kind)
    with connect(user(kind)) as remote:
        assert sync_folder(remote, tmp_path / "models")[0]


def test_a_key_with_a_passphrase_works_through_the_agent(user, tmp_path, monkeypatch):
    access = user(passphrase="a long passphrase")
    with pytest.raises(LoginError, match="ssh-add"):
        log_in(access)
    plain = shutil.copy(access.key_file, tmp_path / "plain")
    unlock = ["ssh-keygen", "-qp", "-P", "a long passphrase", "-N", "", "-f", plain]
    subprocess.run(unlock, check=True, capture_output=True)
    with tempfile.TemporaryDirectory() as short:
        monkeypatch.setenv("SSH_AUTH_SOCK", f"{short}/agent")
        with subprocess.Popen(["ssh-agent", "-D", "-a", f"{short}/agent"]) as agent:
            try:
                wait_for(lambda: subprocess.run(["ssh-add", "-q", plain]).returncode == 0)
                write_scale_model(tmp_path / "models", "by_agent")
                with connect(access) as remote:
                    assert sync_folder(remote, tmp_path / "models")[0]
            finally:
                agent.terminate()


@pytest.mark.parametrize("through", ["", "ProxyCommand ssh -W %h:%p jump", "ProxyJump jump"])
def test_an_alias_from_ssh_config_works(host, user, through, tmp_path, monkeypatch):
    own = user()
    (tmp_path / "config").write_text(
        f"Host lab\n{through}\nHost lab jump\nHostName {host.address}\nUser lab\n"
        f'IdentityFile "{own.key_file}"\nUserKnownHostsFile {tmp_path}/known\n'
    )
    shutil.copy(own.known_hosts_file, tmp_path / "known")
    # `ssh` finds its config by the user's entry in passwd, which a test must not touch.
    (tmp_path / "ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/config "$@"'
    )
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    write_scale_model(tmp_path / "models", factor=len(through))
    with connect(Access("lab")) as remote:
        assert remote.route.hostname == host.address
        assert sync_folder(remote, tmp_path / "models")[0]


def test_a_host_that_is_unknown_or_revoked_is_not_trusted(host, user, tmp_path):
    known = tmp_path / "known"
    access = replace(user(), known_hosts_file=str(known))
    for text in ("", f"{host.address} {host.host_key}\n@revoked * {host.host_key}\n"):
        known.write_text(text)
        with pytest.raises(HostKeyError, match="Log in once"):
            log_in(access)


def test_a_user_without_passwordless_sudo_is_told_so(host, user):
    access = user()
    host.run("echo 'lab ALL=(ALL) ALL' > /etc/sudoers.d/lab")
    with pytest.raises(DeployError, match="passwordless sudo"):
        log_in(access)


def test_an_older_claim_on_the_same_machine_removes_nothing(host, remote):
    tenancy.claim(remote, tenancy.Claim("owner", "newer", "project/stack"))
    tenancy.vacate(remote, "token")
    assert host.path(layout.RELEASES).exists()
    tenancy.vacate(remote, "newer")
    assert not host.path(layout.ROOT).exists()
