"""The Debian roots that test hosts boot from, as lists of overlay layers, lowest first."""

import os
import shutil
from pathlib import Path

from tests.rig import apt
from tests.rig.cache import FILES, RigError, cached, in_root, put, put_template, sh
from tests.rig.certificates import APT, certificates

INSTALL = "apt-get install -y -qq --no-install-recommends"
COMMON = "ca-certificates python3"
SYSTEM = "cloud-init dbus iproute2 openssh-server sudo systemd systemd-sysv"
INSTALLABLE = "curl docker.io gnupg gnupg2 nginx python3-venv rsync"
HOST_FILES = {
    "etc/cloud/cloud.cfg.d/99-rig.cfg": "host/cloud.cfg",
    "usr/local/lib/rig/runc": "host/runc",
    "usr/lib/systemd/system/containerd.service.d/rig.conf": "host/containerd.conf",
}
# What a layer needs to reach this machine's mirror, and what must not outlive the build.
FORGET_MIRROR = """
apt-get clean
rm -rf /var/lib/apt/lists/* /etc/apt/apt.conf.d/00machine /usr/sbin/policy-rc.d
: > /etc/apt/sources.list
"""


def _mirror() -> str:
    if mirror := os.environ.get("TRITONUP_RIG_MIRROR"):
        return mirror
    found = sh("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not found:
        raise RigError(
            "apt knows no Debian mirror. Run `apt-get update`, or, on another distribution, "
            "set TRITONUP_RIG_MIRROR to a mirror's URL."
        )
    return found[0]


def base() -> list[Path]:
    """Debian with Python, which trusts the rig. Hosts and images both start from it."""

    def bootstrap(folder):
        sh("debootstrap", "--variant=minbase", apt.SUITE, folder, _mirror())

    def build(folder):
        settings = sh("apt-config", "dump").splitlines()
        wanted = ("Acquire::http", "Acquire::Check-", "Acquire::Retries")
        kept = "".join(f"{line}\n" for line in settings if line.startswith(wanted))
        put(folder / "etc/apt/apt.conf.d/00machine", kept + 'Acquire::Languages "none";\n')
        put(folder / "usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)
        put(folder / "usr/local/share/ca-certificates/rig.crt", (ca / "ca.crt").read_bytes())
        for name in ("etc/resolv.conf", "etc/hosts"):
            put(folder / name, Path("/", name).read_bytes())
        in_root([debian], folder, f"apt-get update -qq; {INSTALL} {COMMON}; apt-get clean")

    debian, ca = cached("debian", [apt.SUITE], bootstrap), certificates()
    return [debian, cached("base", [debian, ca, COMMON], build)]


def _system() -> list[Path]:
    below = base()
    script = f"{INSTALL} {SYSTEM}; apt-get clean"
    return [*below, cached("system", [*below, script], lambda to: in_root(below, to, script))]


def output_of(name: str, below: list[Path], script: str) -> Path:
    """A folder with what `script` puts in /mnt. Its changes to the root are thrown away."""

    def build(folder):
        (folder / "scratch").mkdir()
        in_root(below, folder / "scratch", script, share=folder)
        shutil.rmtree(folder / "scratch")

    return cached(name, [*below, script], build)


def packages() -> Path:
    """A folder with `installable/`, all that a bare host may ask apt for, and the registry."""
    script = f"""
        mkdir -p /mnt/installable/partial
        {INSTALL} --download-only -o Dir::Cache::archives=/mnt/installable {INSTALLABLE}
        cd /tmp && apt-get download -qq docker-registry && dpkg -x docker-registry_*.deb registry
        cp registry/usr/bin/docker-registry /mnt/
    """
    return output_of("packages", _system(), script)


def bare() -> list[Path]:
    below, key = _system(), apt.signing_key("debian")

    def build(folder):
        put(folder / "usr/share/keyrings/rig.asc", (key / "public.asc").read_bytes())
        for path, template in HOST_FILES.items():
            put_template(folder / path, template)
        source = f"deb [signed-by=/usr/share/keyrings/rig.asc] http://{APT}/debian {apt.SUITE} main"
        script = f"{FORGET_MIRROR}\necho '{source}' > /etc/apt/sources.list\n"
        in_root(below, folder, script + (FILES / "host/prepare.sh").read_text())

    templates = [FILES / name for name in (*HOST_FILES.values(), "host/prepare.sh")]
    recipe = [*below, key, FORGET_MIRROR, *templates]
    return [*below, cached("bare", recipe, build)]


def preinstalled() -> list[Path]:
    below, debs, toolkit = bare(), packages(), apt.toolkit_repository()

    def build(folder):
        put(folder / "usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)
        put_template(folder / "etc/docker/daemon.json", "host/daemon.json")
        shutil.copytree(toolkit, folder / "tmp/toolkit")
        script = f"""
            {INSTALL} /mnt/installable/*.deb $(find /tmp/toolkit -name '*.deb')
            nvidia-ctk runtime configure --runtime=docker
            rm -r /usr/sbin/policy-rc.d /tmp/toolkit
        """
        in_root(below, folder, script, share=debs)

    recipe = [*below, debs, toolkit, FILES / "host/daemon.json"]
    return [*below, cached("preinstalled", recipe, build)]


FLAVOURS = {"bare": bare, "preinstalled": preinstalled}
