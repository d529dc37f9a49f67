"""Observe a host, without changing it."""

import re
from dataclasses import dataclass

from provisioning import templates
from provisioning.connection import Remote
from provisioning.key_values import KeyValues

FILE_HASH_LENGTH = 16


@dataclass(frozen=True)
class Disk:
    """The file system that holds a folder."""

    device: str
    free_bytes: int


@dataclass(frozen=True)
class Facts:
    """What the planner needs to know."""

    system: str
    has: frozenset[str]
    """Programs by name, and the other things that `observe.sh` looks for."""
    image_disk: Disk
    release_disk: Disk
    driver: str | None = None
    """The loaded driver's version."""
    driver_error: str = ""
    """What `nvidia-smi` said instead of a version."""
    driver_packages: tuple[str, ...] = ()
    held_packages: frozenset[str] = frozenset()
    has_toolkit_source: bool = False
    """Whether apt has a source for the toolkit that is not ours."""
    runtimes: frozenset[str] = frozenset()
    taken_ports: frozenset[int] = frozenset()
    """Ports on which something other than our services listens."""
    files: frozenset[str] = frozenset()
    """The starts of the hashes of the files in earlier releases."""
    partial_bytes: int = 0
    """What an interrupted transfer has left for the next."""
    hub_repositories: frozenset[str] = frozenset()
    """The folders of those of which Hugging Face's cache has any content."""
    kept_installs: frozenset[str] = frozenset()
    """The installations whose packages a volume has, named as `apt.name_of` does."""


def observe(remote: Remote, *, image: str, gpu: bool) -> Facts:
    """Gather the facts, in one command."""
    script = templates.script("observe.sh", image=image, gpu=int(gpu))
    return parse_facts(remote.run(script, doing="examine the host", timeout=180).stdout)


def parse_facts(text: str) -> Facts:
    """Read the output of `observe.sh`."""
    listing = KeyValues(text)
    said = listing.all("driver")
    driver = next((line for line in said if re.fullmatch(r"[0-9]+(\.[0-9]+)+", line)), None)
    # Each is a status (`ii` installed, `hi` held), a name and a version.
    packages = [row for line in listing.all("package") if len(row := line.split()) == 3]
    own_ports = frozenset(map(int, listing.all("own_port")))
    return Facts(
        system=listing.first("system") or "an unknown system",
        has=frozenset(listing.all("has")),
        image_disk=_disk(listing.first("image_disk")),
        release_disk=_disk(listing.first("release_disk")),
        driver=driver,
        driver_error="" if driver else " ".join(said),
        driver_packages=tuple(
            name
            for status, name, version in packages
            if driver and status[1:] == "i" and driver in version
        ),
        held_packages=frozenset(name for status, name, _ in packages if status == "hi"),
        has_toolkit_source=bool(listing.all("toolkit_source")),
        runtimes=frozenset(listing.all("runtime")),
        taken_ports=frozenset(int(port, 16) for port in listing.all("listening")) - own_ports,
        files=frozenset(listing.all("file")),
        partial_bytes=int(listing.first("partial") or 0),
        hub_repositories=frozenset(listing.all("hub")),
        kept_installs=frozenset(listing.all("kept")),
    )


def _disk(text: str) -> Disk:
    match text.split():
        case [device, blocks, size] if blocks.isdecimal() and size.isdecimal():
            return Disk(device, int(blocks) * int(size))
    return Disk("", 0)
