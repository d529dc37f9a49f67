"""The host's record of what has passed the proof, and whether that is what serves."""

import json
from dataclasses import dataclass
from urllib.parse import quote

from provisioning import templates
from provisioning.key_values import KeyValues
from provisioning.remote import Remote, failure
from tritonup.errors import DeployError
from tritonup.rollout.changes import Manifest, from_rows, to_rows

_RUN_ENDED = 3  # A status of `commit.sh`.
# What can be mended while Triton runs on, by the check of `status.sh` that fails.
_BLEMISHES = {
    "gateway": "the gateway is down or was edited",
    "fence": "firewall rules are missing",
    "enabled": "a service would not start at boot",
}


@dataclass(frozen=True)
class HostRecord:
    """All that the services start from, in one file, so that it changes at once."""

    release: str
    manifest: Manifest
    triton: str
    """The version of that service's files, as is the next."""
    gateway: str
    images: tuple[str, ...]
    app: bool = False
    front: str = ""
    """The version of the OpenAI front, if there is one."""
    front_settings: str = ""

    @property
    def versions(self) -> list[str]:
        """What, besides the release, tells one update from another."""
        return [self.triton, self.gateway, *filter(None, (self.front, self.front_settings))]

    def text(self) -> str:
        """Lines of ASCII that the host's scripts can read too."""
        lines = [
            f"release={self.release}",
            f"triton={self.triton}",
            f"gateway={self.gateway}",
            f"manifest={json.dumps(to_rows(self.manifest))}",
            *(f"image={image}" for image in self.images),
            *(f"model={entry.key} {quote(name, safe='')}" for name, entry in self.manifest.items()),
            *(["app=yes"] if self.app else []),
        ]
        if self.front:
            lines += [f"front={self.front}", f"front_settings={self.front_settings}"]
        return "\n".join(lines)


@dataclass(frozen=True)
class Status:
    """What a host has proven, and how it stands now."""

    proven: HostRecord | None
    run: str
    """systemd's id of Triton's present run."""
    intact: frozenset[str]
    """The keys of the stored models that are as they were written."""
    sound: frozenset[str]
    """The checks of `status.sh` that passed."""
    lost_a_model: bool = False
    front_amiss: bool = False

    @property
    def fault(self) -> str:
        """Why Triton must restart even to serve the proven release; nothing if it need not."""
        if self.edited:
            return f"files of {', '.join(self.edited)} were edited on the host"
        if self.lost_a_model:
            return "a model's process has died"
        if not self.proven or "running" not in self.sound:
            return "it is down, or a model is not ready"
        if not {"folder", "unit"} <= self.sound:
            return "files of its service were edited on the host"
        return "" if "settled" in self.sound else "an update was interrupted"

    @property
    def blemishes(self) -> list[str]:
        """What else is not as it was deployed."""
        found = [words for check, words in _BLEMISHES.items() if check not in self.sound]
        return found + ["the OpenAI front is down or was edited"] * self.front_amiss

    @property
    def edited(self) -> list[str]:
        """The proven models whose files are not as they were written."""
        manifest = self.proven.manifest if self.proven else {}
        return [name for name, entry in manifest.items() if entry.key not in self.intact]


def status_script() -> str:
    """What prints the input of `parse_status`."""
    return "".join(map(templates.script, ("status.sh", "app/status.sh", "front-status.sh")))


def status(remote: Remote) -> Status:
    """Ask the host, in one quick command."""
    done = remote.run(status_script(), doing="ask for the status", timeout=60)
    return parse_status(KeyValues(done.stdout))


def parse_status(listing: KeyValues) -> Status:
    """Read the output of `status.sh`."""
    return Status(
        proven=_record(listing),
        run=listing.first("InvocationID"),
        intact=frozenset(json.loads(listing.first("audit") or "[]")),
        sound=frozenset(listing.all("sound")),
        lost_a_model=bool(listing.first("dead")),
        front_amiss="front" in listing.all("amiss"),
    )


def commit(remote: Remote, record: HostRecord, run: str) -> None:
    """Make `record` what the services start from. `run` is the Triton that passed the proof."""
    text, doing = record.text(), "record the release"
    script = templates.script("commit.sh", run=run, size=len(text))
    done = remote.run(script, doing=doing, stdin=text, timeout=600, check=False)
    if done.code == _RUN_ENDED:
        # It then came back on the old release, which may have given the answers.
        raise DeployError("Triton stopped during the update. `tritonup logs` says why.")
    if done.code:
        raise failure(doing, script, done)


def prune(remote: Remote, tried: HostRecord) -> None:
    """Keep only the proven release, the one before, and `tried`. What stays now goes next time."""
    script, text = templates.script("prune.sh"), f"{tried.text()}\n"
    remote.run(script, doing="prune old releases", stdin=text, timeout=600, check=False)


def _record(listing: KeyValues) -> HostRecord | None:
    try:
        manifest = from_rows(json.loads(listing.first("manifest")))
    except (ValueError, TypeError):
        return None
    versions = listing.first("triton"), listing.first("gateway")
    images, app = tuple(listing.all("image")), bool(listing.first("app"))
    front = listing.first("front"), listing.first("front_settings")
    return HostRecord(listing.first("release"), manifest, *versions, images, app, *front)
