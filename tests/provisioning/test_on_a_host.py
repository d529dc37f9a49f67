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

from infra.host_resources import ClaimProvider
from provisioning import apt, credentials, host_claim, hostkey, image, layout
from provisioning.connection import (
    Access,
    HostKeyError,
    HostUnreachableError,
    LoginError,
    connect,
)
from provisioning.plan import Needs
from provisioning.prepare import prepare
from provisioning.progress import StepReporter
from provisioning.record import status
from provisioning.sync import sync
from tests.provisioning.served_host import CLAIM
from tests.rig.apt import DRIVER
from tests.support.triton import wait_for, write_scale_model
from tritonup.errors import DeployError
from tritonup.images import STANDARD
from tritonup.progress import silent
from tritonup.repository import build_release

pytestmark = pytest.mark.integration

TOOLKIT = "https://nvidia.github.io/libnvidia-container"
NEEDS = Needs(STANDARD.name, True, True, 8000, TOOLKIT, {})
needs_packages = pytest.mark.usefixtures("prepared")


@pytest.fixture(scope="module")
def keys():
    return SimpleNamespace(**{n: credentials.new_key_pair() for n in ("login", "once", "lasting")})


@pytest.fixture(scope="module")
def host(rig, keys):
    user_data = hostkey.user_data(keys.once)
    return rig.host(user_data=user_data, public_keys=[keys.login.public], gated=True, wait=False)


@pytest.fixture(scope="module")
def first_login(host, keys):
    unsettled = Access(host.address, private_key=keys.login.private)

    def end_first_boot(line):
        if "first boot" in line:
            host.wait_until_booted()
            host.set_gate(False)

    once = keys.once.public
    access = hostkey.settle(unsettled, one_use=once, lasting=keys.lasting, report=end_first_boot)
    return SimpleNamespace(access=access, journal=journal(host))


@pytest.fixture(scope="module")
def access(first_login):
    return first_login.access


@pytest.fixture
def remote(access):
    with connect(access) as connected:
        host_claim.claim(connected, CLAIM)
        yield connected


@pytest.fixture(scope="module")
def first_preparation(host, access):
    """Of the host while it is bare, and while another program holds apt's lock."""
    host.run('mkdir -p /etc/docker; echo \'{"labels": ["mine=1"]}\' > /etc/docker/daemon.json')
    lines = []
    with connect(access) as remote, ExitStack() as lock:
        host_claim.claim(remote, CLAIM)
        lock.enter_context(host.apt_lock("lists"))

        def report(line):
            lines.append(line)
            if "apt's lock" in line:
                lock.close()

        facts = prepare(remote, NEEDS, StepReporter(remote, report))
    return SimpleNamespace(lines=lines, facts=facts, journal=journal(host, "-u nginx -u docker"))


@pytest.fixture
def prepared(remote, first_preparation):
    """The host has Docker, rsync and all else that a deployment needs."""
    prepare(remote, NEEDS, StepReporter(remote, silent))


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


def journal(host, units=""):
    return host.run(f"journalctl --sync; journalctl --output cat --all {units}").stdout


def log_in(access):
    with connect(access) as remote:
        return remote.run("id -un", doing="ask").stdout.strip()


def sync_folder(remote, folder, report=silent):
    """Returns the bytes sent, and the first model's folder on the host."""
    release = build_release(folder)
    sent = sync(remote, release, status(remote).intact, StepReporter(remote, report))
    return sent, f"{layout.MODELS}/store/{release.models[0].digest[:16]}"


def serve(host, folder):
    host.run(f"mkdir -p {layout.MODELS}/live; ln -sfn {folder} {layout.MODELS}/live/scale")


def test_after_the_first_login_only_the_lasting_host_key_is_accepted(host, first_login, keys):
    access = first_login.access
    assert access.host_keys == (keys.lasting.public,) == (host.host_key,)
    with pytest.raises(HostKeyError, match="has changed"):
        log_in(replace(access, host_keys=(keys.once.public,)))
    assert "Accepted publickey for root" in first_login.journal
    assert keys.lasting.private.splitlines()[3] not in first_login.journal


@pytest.mark.parametrize("shown", ["once", "lasting"])
def test_an_interrupted_swap_is_finished(host, access, keys, shown):
    key = "/etc/ssh/ssh_host_ed25519_key"
    host.run(
        f"rm {key}.pub; echo half > {key}.new; cat > {key}", input=getattr(keys, shown).private
    )
    assert log_in(hostkey.settle(access, one_use=keys.once.public, lasting=keys.lasting)) == "root"
    assert host.host_key == keys.lasting.public


@pytest.mark.exhaustive
def test_a_gate_that_stays_shut_is_neither_an_attack_nor_a_command_that_worked(host, access, keys):
    def settle(lasting):
        hostkey.settle(access, one_use=keys.once.public, lasting=lasting, wait=0.1)

    host.set_gate(True)
    try:
        for attempt in (lambda: log_in(access), lambda: settle(keys.lasting)):
            with pytest.raises(HostUnreachableError, match=r"(?s)runs no command.*Please wait"):
                attempt()
        # To a stack that knows other keys, this host is an impostor, gate or not.
        with pytest.raises(HostKeyError, match="intercepting"):
            settle(credentials.new_key_pair())
        where = {"address": host.address, "privateKey": keys.login.private}
        with pytest.raises(Exception, match=r"(?s)Please wait.*To give the host up"):
            ClaimProvider().delete("token", {"access": where | {"hostKeys": access.host_keys}})
    finally:
        host.set_gate(False)


def test_a_user_without_a_shell_is_told_so_and_not_waited_for(host, user):
    access = user()
    host.run("usermod --shell /usr/sbin/nologin lab")
    try:
        with pytest.raises(DeployError, match=r"(?s)not available.*set `sshUser`") as caught:
            log_in(access)
    finally:
        host.run("usermod --shell /bin/sh lab")
    assert not isinstance(caught.value, HostUnreachableError)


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
    remote.take_over()
    with StepReporter(remote, lines.append).step("Pulling"):
        activity.unlink(missing_ok=True)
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


@needs_packages
def test_a_bare_host_gets_what_it_lacks_though_apt_is_locked(host, remote, first_preparation):
    first = first_preparation
    assert "Waiting for another program to release apt's lock" in first.lines
    assert "nvidia" in first.facts.runtimes
    assert "mine=1" in host.run("docker info --format '{{.Labels}}'").stdout
    assert host.run("systemctl is-enabled nginx", check=False).stdout == "disabled\n"
    assert "Started docker.service" in first.journal
    assert not host.accepts(80) and "Started nginx" not in first.journal

    lines = []
    prepare(remote, NEEDS, StepReporter(remote, lines.append))
    assert lines == ["Examining the host"]


@needs_packages
def test_a_journal_that_the_first_boot_left_unreadable_is_mended(host, remote):
    read = "echo mended | systemd-cat; journalctl --sync; journalctl --quiet --output cat"
    host.change_machine_id()
    assert host.run(read, check=False).stdout == ""
    prepare(remote, NEEDS, StepReporter(remote, silent))
    wait_for(lambda: "mended" in host.run(read).stdout)


@needs_packages
def test_no_upgrade_replaces_a_rented_hosts_driver(host, remote):
    assert "kept back:\n  nvidia-driver-580" in host.run("apt-get upgrade -y").stdout
    assert DRIVER in host.run("nvidia-smi").stdout


@needs_packages
def test_an_install_that_would_touch_a_protected_package_is_refused(host, remote):
    # `gpg` stands for the driver: installing `gnupg` would bring a new version of it.
    with pytest.raises(DeployError, match="would upgrade the loaded NVIDIA driver"):
        apt.install(remote, ["gnupg"], protected=["gpg:amd64"], report=silent)
    assert host.run("command -v gpg", check=False).returncode


@needs_packages
@pytest.mark.exhaustive
def test_a_registry_that_fails_is_tried_again_and_a_wrong_tag_is_not(rig, remote):
    lines = []
    with pytest.raises(DeployError, match=r"(?s)docker pull.*Check the `image` setting"):
        image.pull(remote, STANDARD.name + "x", StepReporter(remote, lines.append))
    assert len(lines) == 1

    def heal(line):
        if "starts again" in line:
            rig.services.heal()

    rig.services.fail("nvcr.io", status=500)
    image.pull(remote, STANDARD.name, StepReporter(remote, heal))
    contents = image.probe(remote, STANDARD.name)
    assert (contents.backends, contents.limits_input) == ({"python"}, False)


@needs_packages
def test_a_sync_sends_only_what_changed_and_leaves_no_key_here(host, remote, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    model = write_scale_model(tmp_path / "models")
    weights = model / "1/odd name $x.bin"
    weights.write_bytes(os.urandom(20_000_000))
    _, first = sync_folder(remote, tmp_path / "models")
    assert sync_folder(remote, tmp_path / "models") == (0, first)
    serve(host, first)
    with weights.open("r+b") as file:
        file.write(b"changed")
    (model / "1").rename(model / "2")
    sent, second = sync_folder(remote, tmp_path / "models")
    assert sent < 100_000
    assert host.run(f"ls {second}").stdout.split() == ["2", "config.pbtxt"]
    name = weights.name
    assert host.path(f"{second}/2/{name}").read_bytes() == (model / "2" / name).read_bytes()
    assert not host.path(f"{first}/1/{name}").read_bytes().startswith(b"changed")
    assert not list((tmp_path / "tmp").iterdir())


@needs_packages
def test_files_keep_awkward_names_their_content_and_their_mode(host, remote, tmp_path):
    folder = write_scale_model(tmp_path)
    names = ("a b", "back\\slash", "line\nbreak", "-dash", "#x", "*", "ü", os.fsdecode(b"\xff"))
    for name in names:
        (folder / name).write_text(ascii(name))
    (folder / "a b").chmod(0o700)
    (tmp_path / ".elsewhere").mkdir()
    (tmp_path / ".elsewhere/file").write_text("linked")
    (folder / "1/link").symlink_to(tmp_path / ".elsewhere")
    stored = host.path(sync_folder(remote, tmp_path)[1])
    assert [(stored / name).read_text() for name in names] == list(map(ascii, names))
    assert [(stored / name).stat().st_mode & 0o777 for name in names[:2]] == [0o755, 0o644]
    assert (stored / "1/link/file").read_text() == "linked"


@pytest.mark.parametrize("name", ["weights", ".weights.a1B2c3"])
@needs_packages
def test_a_transfer_resumes_though_the_model_has_changed_since(host, remote, tmp_path, name):
    content = os.urandom(4_000_000)
    weights = write_scale_model(tmp_path) / "1/weights"
    weights.write_bytes(content)
    serve(host, sync_folder(remote, tmp_path)[1])
    # Its first half is new, and has arrived. The rest is as in the release that serves.
    weights.write_bytes(content := os.urandom(2_000_000) + content[2_000_000:])
    host.run(f"mkdir -p {layout.MODELS}/incoming/scale/{{1,7}}")
    host.path(f"{layout.MODELS}/incoming/scale/1/{name}").write_bytes(content[:2_000_000])
    sent, folder = sync_folder(remote, tmp_path)
    assert sent < 100_000 and host.path(f"{folder}/1/weights").read_bytes() == content
    assert not host.path(f"{folder}/7").exists()


@needs_packages
def test_a_file_that_arrives_wrong_twice_is_not_stored(remote, tmp_path):
    factor = write_scale_model(tmp_path, factor=77) / "1/factor.txt"
    intact, lines = status(remote).intact, []

    def report(line):
        factor.write_text("78")
        lines.append(line)

    with pytest.raises(DeployError, match=r"copy of `scale/1/factor\.txt` is wrong"):
        sync_folder(remote, tmp_path, report)
    assert "sent again" in lines[1] and status(remote).intact == intact


@needs_packages
def test_rsync_trusts_only_the_key_that_the_connection_verified(remote, keys, tmp_path):
    write_scale_model(tmp_path, factor=8)
    remote.host_key = keys.once.public
    with pytest.raises(DeployError, match="Host key verification failed"):
        sync_folder(remote, tmp_path)


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
@needs_packages
def test_a_user_with_sudo_logs_in_by_a_key_file_and_hashed_known_hosts(user, kind, tmp_path):
    write_scale_model(tmp_path / "models", factor=kind)
    with connect(user(kind)) as remote:
        assert sync_folder(remote, tmp_path / "models")[0]


@needs_packages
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
                write_scale_model(tmp_path / "models", factor="by agent")
                with connect(access) as remote:
                    assert sync_folder(remote, tmp_path / "models")[0]
            finally:
                agent.terminate()


@pytest.mark.parametrize("through", ["", "ProxyCommand ssh -W %h:%p jump", "ProxyJump jump"])
@needs_packages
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
    write_scale_model(tmp_path / "models", factor=through)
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


@needs_packages
def test_an_older_claim_on_the_same_machine_removes_nothing(host, remote, tmp_path):
    sync_folder(remote, write_scale_model(tmp_path).parent)
    host_claim.claim(remote, host_claim.Claim("owner", "newer", "project/stack"))
    host_claim.vacate(remote, "token")
    assert host.path(layout.MODELS).exists()
    host_claim.vacate(remote, "newer")
    assert not host.path(layout.ROOT).exists()
