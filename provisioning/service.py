"""A systemd service whose files are one folder, so that one link switches them all.

`ROOT/<name>/current` is the version that runs, and `proven` the last one that passed the proof.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from provisioning import layout, templates
from provisioning.connection import Remote
from provisioning.listing import Listing

Files = Mapping[str, bytes]


@dataclass(frozen=True)
class Service:
    """One of the two services on a host."""

    name: str
    unit: str
    verb: str
    """How `systemctl` makes it take up a new version."""

    def write(self, remote: Remote, files: Files) -> None:
        """Store a version without starting it."""
        remote.write_folder(self.folder(version_of(files)), files)

    def folder(self, version: str = "") -> str:
        """Where a version lies, or all of them."""
        return f"{layout.ROOT}/{self.name}/{version}".rstrip("/")

    def switch(self, remote: Remote, version: str) -> str:
        """Run this version, now and after a boot. Returns systemd's id of the run."""
        script = templates.script(
            "switch.sh", folder=self.folder(), version=version, unit=self.unit, verb=self.verb
        )
        done = remote.run(script, doing=f"start {self.unit}", timeout=300)
        return Listing(done.stdout).first("InvocationID")

    def stop(self, remote: Remote) -> None:
        """Stop it, and keep it from starting at the next boot."""
        script = f"[ ! -e /etc/systemd/system/{self.unit} ] || systemctl disable --now {self.unit}"
        remote.run(script, doing=f"stop {self.unit}", timeout=300)


TRITON = Service("triton", layout.TRITON_UNIT, "restart")
GATEWAY = Service("gateway", layout.GATEWAY_UNIT, "reload-or-restart")


@dataclass(frozen=True)
class Status:
    """Versions by the name of their service; empty where there is none."""

    proven: Mapping[str, str]
    serving: Mapping[str, str]
    """The proven version, if it is current, running, enabled and ready."""


def status(remote: Remote) -> Status:
    """Ask the host, in one quick command."""
    done = remote.run(templates.script("status.sh"), doing="ask for the status", timeout=20)
    listing, names = Listing(done.stdout), (TRITON.name, GATEWAY.name)
    return Status(
        proven={name: listing.first(f"proven_{name}") for name in names},
        serving={name: listing.first(f"serving_{name}") for name in names},
    )


def commit(remote: Remote) -> None:
    """Record what runs as proven, and prune what came before the last release."""
    remote.run(templates.script("commit.sh"), doing="record the release", timeout=600)


def version_of(files: Files) -> str:
    """A name for this content."""
    total = hashlib.sha256()
    for name, content in sorted(files.items()):
        total.update(f"{name}\0{len(content)}\0".encode() + content)
    return total.hexdigest()[:16]
