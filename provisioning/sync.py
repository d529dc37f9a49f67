"""Put a release's models into a host's store. Only what the host lacks travels."""

import base64
import json
import tempfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rich import filesize

from provisioning import layout
from provisioning.key_values import KeyValues
from provisioning.progress import StepReporter
from provisioning.remote import Remote
from provisioning.rsync import rsync
from tritonup.errors import DeployError
from tritonup.repository import Model, Release
from tritonup.repository.findings import quoted
from tritonup.rollout.changes import manifest_of

_BASE_SECONDS = 600
_SLOWEST_UPLOAD = 50_000  # Bytes a second, as are the next.
_SLOWEST_DISK = 10_000_000
_MOST_NAMED = 5


def sync(remote: Remote, release: Release, intact: Collection[str], progress: StepReporter) -> int:
    """Store and verify each model whose key is not among the `intact`. Returns the bytes sent."""
    manifest = manifest_of(release)
    by_key = {manifest[model.name].key: model for model in release.models}
    models = {key: model for key, model in by_key.items() if key not in intact}
    if not models:
        return 0
    size = sum(file.size for model in models.values() for file in model.files)

    def store(command: str, *, doing: str, stdin: bytes = b"") -> list[str]:
        script, seconds = f"{layout.STORE_COMMAND} {command}", _BASE_SECONDS + size // _SLOWEST_DISK
        done = remote.run(script, doing=doing, stdin=stdin, timeout=seconds)
        return list(json.loads(KeyValues(done.stdout).first(command)))

    names = ", ".join(model.name for model in models.values())
    with (
        progress.step(f"Syncing {names} ({filesize.decimal(size)})", phase="sync"),
        tempfile.TemporaryDirectory(prefix="tritonup-") as links,
    ):
        for model in models.values():
            Path(links, model.name).symlink_to(model.folder.absolute())
        described = {model.name: _describe(key, model) for key, model in models.items()}
        listing = zlib.compress(json.dumps(described).encode(), 1)
        missing = store("seed", doing="make room for the models", stdin=listing)
        sent, seconds = len(listing), _BASE_SECONDS + size // _SLOWEST_UPLOAD
        incoming = f"{layout.MODELS}/incoming"
        for last_try in (False, True):
            if missing:
                sent += rsync(remote, Path(links), missing, incoming, timeout=seconds)
            if not (missing := store("finish", doing="verify the models")):
                break
            if last_try:
                raise _still_wrong(missing)
            progress.report("Some files arrived damaged, and are sent again")
        progress.report(f"Sent {filesize.decimal(sent)}, and verified it")
    return sent


def _describe(key: str, model: Model) -> dict[str, Any]:
    return {
        "key": key,
        "folders": [str(version) for version in model.versions],
        "files": {
            file.path: [file.sha256, file.size, 0o755 if file.executable else 0o644]
            for file in model.files
        },
        # The release has mended these, so they lie nowhere on this computer.
        "inline": {
            file.path: base64.b64encode(file.source).decode()
            for file in model.files
            if isinstance(file.source, bytes)
        },
    }


def _still_wrong(paths: list[str]) -> DeployError:
    return DeployError(
        f"The host's copy of {quoted(sorted(paths), _MOST_NAMED)} is wrong, also after a "
        "second try. If you changed the file during the update, run `pulumi up` again. If not, "
        "check the host's disk."
    )
