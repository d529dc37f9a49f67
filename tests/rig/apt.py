"""Signed apt repositories: Debian's real packages, and stand-ins for NVIDIA's."""

import hashlib
import os
import tempfile
from email.utils import formatdate
from pathlib import Path

from tests.rig.cache import FILES, cached, put, put_template, sh
from tests.rig.certificates import TOOLKIT

SUITE = "bookworm"
DRIVER, NEWER_DRIVER = "580.95.05", "580.105.08"
TOOLKIT_VERSION = "1.20.0-1"
DRIVER_FILES = {
    "usr/bin/nvidia-smi": "gpu/nvidia-smi",
    "usr/lib/nvidia/module": "gpu/module",
    "usr/lib/systemd/system/nvidia-module.service": "gpu/nvidia-module.service",
    "usr/lib/systemd/system-generators/nvidia-lose-devices": "gpu/lose-devices",
}
# Package: (what it depends on, its files).
TOOLKIT_PACKAGES = {
    "libnvidia-container1": ([], {}),
    "libnvidia-container-tools": (["libnvidia-container1"], {}),
    "nvidia-container-toolkit-base": (
        [],
        {
            "usr/bin/nvidia-ctk": "toolkit/nvidia-ctk",
            "usr/bin/nvidia-container-runtime": "toolkit/nvidia-container-runtime",
        },
    ),
    "nvidia-container-toolkit": (
        ["nvidia-container-toolkit-base", "libnvidia-container-tools"],
        {"usr/bin/nvidia-container-runtime-hook": "toolkit/nvidia-container-runtime-hook"},
    ),
}


def _gpg(*steps):
    """Run gpg commands in a throwaway home, and return the last one's output."""
    with tempfile.TemporaryDirectory(prefix="gpg-") as home:
        try:
            return [sh("gpg", "--homedir", home, "--batch", *step) for step in steps][-1]
        finally:
            sh("gpgconf", "--homedir", home, "--kill", "all")


def signing_key(owner: str) -> Path:
    def build(folder):
        _gpg(
            [
                "--passphrase",
                "",
                "--quick-generate-key",
                f"rig {owner}",
                "ed25519",
                "sign",
                "never",
            ],
            ["--armor", "--output", folder / "public.asc", "--export"],
            ["--armor", "--output", folder / "private.asc", "--export-secret-keys"],
        )

    return cached(f"key-{owner}", [], build)


def _package(folder, name, version, files, depends=(), finish=None) -> Path:
    with tempfile.TemporaryDirectory() as temporary:
        tree = Path(temporary)
        tree.chmod(0o755)
        needs = ", ".join(f"{other} (= {version})" for other in depends)
        put(
            tree / "DEBIAN/control",
            f"Package: {name}\nVersion: {version}\nArchitecture: amd64\nMaintainer: rig\n"
            + (f"Depends: {needs}\n" if needs else "")
            + "Description: a stand-in for NVIDIA's package\n",
        )
        for path, template in files.items():
            put_template(tree / path, template)
        if finish:
            finish(tree)
        folder.mkdir(parents=True, exist_ok=True)
        deb = folder / f"{name}_{version}_amd64.deb"
        sh("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", tree, deb)
    return deb


def driver_package(folder: Path, version: str) -> Path:
    def finish(tree):
        put(tree / "usr/lib/nvidia/version", f"{version}\n")
        wants = tree / "usr/lib/systemd/system/sysinit.target.wants"
        wants.mkdir()
        (wants / "nvidia-module.service").symlink_to("../nvidia-module.service")

    name = f"nvidia-driver-{version.split('.')[0]}"
    return _package(folder, name, f"{version}-1", DRIVER_FILES, finish=finish)


def _index(top, debs, release_dir, packages_name, key, fields=""):
    entries = []
    for deb in sorted(debs):
        content = deb.read_bytes()
        entries.append(
            f"{sh('dpkg-deb', '--field', deb).rstrip()}\nFilename: ./{deb.relative_to(top)}\n"
            f"Size: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"
        )
    index = put(release_dir / packages_name, "\n".join(entries)).read_bytes()
    release = put(
        release_dir / "Release",
        f"{fields}Architectures: amd64\nDate: {formatdate(usegmt=True)}\nSHA256:\n"
        f" {hashlib.sha256(index).hexdigest()} {len(index)} {packages_name}\n",
    )
    _gpg(
        ["--import", key / "private.asc"],
        ["--output", release_dir / "InRelease", "--clearsign", release],
    )


def debian_repository(packages: Path) -> Path:
    key = signing_key("debian")

    def build(folder):
        top = folder / "debian"
        driver_package(top / "pool", NEWER_DRIVER)
        for deb in (packages / "installable").glob("*.deb"):
            os.link(deb, top / "pool" / deb.name.replace("%3a", "-"))
        fields = f"Suite: {SUITE}\nCodename: {SUITE}\nComponents: main\n"
        debs = (top / "pool").iterdir()
        _index(top, debs, top / "dists" / SUITE, "main/binary-amd64/Packages", key, fields)

    return cached("apt", [packages, key, NEWER_DRIVER, DRIVER_FILES, FILES / "gpu"], build)


def toolkit_repository() -> Path:
    """Laid out as the vendor's site is: a key, a list file, and a flat repository per machine."""
    key = signing_key("toolkit")

    def build(folder):
        site = folder / "libnvidia-container"
        top = site / "stable/deb/amd64"
        debs = [
            _package(top, name, TOOLKIT_VERSION, files, depends)
            for name, (depends, files) in TOOLKIT_PACKAGES.items()
        ]
        _index(top, debs, top, "Packages", key)
        put(site / "gpgkey", (key / "public.asc").read_bytes())
        url = f"https://{TOOLKIT}/libnvidia-container"
        put(
            site / "stable/deb/nvidia-container-toolkit.list",
            f"deb {url}/stable/deb/$(ARCH) /\n#deb {url}/experimental/deb/$(ARCH) /\n",
        )

    return cached("toolkit", [key, TOOLKIT_VERSION, TOOLKIT_PACKAGES, FILES / "toolkit"], build)
