"""A local server's models on disk: each content stored once, and a link for each that is served."""

import hashlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

from tritonup.errors import DeployError
from tritonup.repository import Model, Release
from tritonup.repository.config import CONFIG
from tritonup.rollout.changes import Manifest, manifest_of


class LocalModelStore:
    """`store/<key>/` is a model's folder, and `store/<key>.json` says how it was written."""

    def __init__(self, folder: Path) -> None:
        self.live = folder / "live"
        self._store = folder / "store"

    def stock(self, release: Release) -> None:
        """Store what is missing or was edited. A large file that is there already is linked."""
        manifest = manifest_of(release)
        for model in release.models:
            if not self.intact(key := manifest[model.name].key):
                try:
                    self._write(release, model, key)
                except OSError as error:
                    raise DeployError(
                        f"Could not copy `{model.name}` to {self._store}: {error.strerror}."
                    ) from None
                finally:
                    shutil.rmtree(self._store / "partial", ignore_errors=True)

    def intact(self, key: str) -> bool:
        """Whether that content is as it was written, judged without reading it."""
        record = self._record(key)
        return record is not None and all(
            _stamp(self._store / key / path) == stamp for path, (_, stamp) in record.items()
        )

    def serve(self, manifest: Manifest) -> None:
        """Make the links those of `manifest` alone, for a Triton that is about to start."""
        shutil.rmtree(self.live, ignore_errors=True)
        self.live.mkdir()
        for name, entry in manifest.items():
            self.link(name, entry.key)

    def link(self, name: str, key: str) -> None:
        for entry in (self._store / key).iterdir():
            # Folders and not their files, whose times tell `intact` of an edit.
            if entry.is_dir():
                os.utime(entry)
        pending = self.live.with_name("link")
        pending.unlink(missing_ok=True)
        pending.symlink_to(Path("..", self._store.name, key))
        pending.replace(self.live / name)

    def unlink(self, name: str) -> None:
        (self.live / name).unlink(missing_ok=True)

    def config(self, key: str) -> str:
        path = self._store / key / CONFIG
        return path.read_text(encoding="utf-8", errors="surrogateescape") if path.exists() else ""

    def prune(self, *kept: Manifest) -> None:
        """Remove the content that none of these manifests has."""
        keys = {entry.key for manifest in kept for entry in manifest.values()}
        for entry in self._store.glob("*"):
            if entry.stem not in keys:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    def _write(self, release: Release, model: Model, key: str) -> None:
        stored = {
            sha256: self._store / record.stem / path
            for record in self._store.glob("*.json")
            for path, (sha256, stamp) in (self._record(record.stem) or {}).items()
            if _stamp(self._store / record.stem / path) == stamp and _is_large(stamp)
        }
        reused = [file for file in model.files if file.sha256 in stored and not file.executable]
        linked = {file.path for file in reused}
        copied = replace(
            model, files=tuple(file for file in model.files if file.path not in linked)
        )
        partial = self._store / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        replace(release, models=(copied,)).stage(partial)
        for file in copied.files:  # They were hashed before an install that may have taken minutes.
            with (partial / model.name / file.path).open("rb") as copy:
                if hashlib.file_digest(copy, "sha256").hexdigest() != file.sha256:
                    raise DeployError(
                        f"{model.folder / file.path} changed during the update. "
                        "Run `pulumi up` again."
                    )
        for file in reused:
            (path := partial / model.name / file.path).parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(stored[file.sha256])
        for file in model.files:
            # Triton would take new bytecode for a change of the model, and its Python ignores
            # PYTHONDONTWRITEBYTECODE. A file of this name leaves no room for any.
            if file.path.endswith(".py") and not release.app:
                (partial / model.name / file.path).with_name("__pycache__").touch()
        shutil.rmtree(folder := self._store / key, ignore_errors=True)
        (partial / model.name).rename(folder)
        record = {file.path: [file.sha256, _stamp(folder / file.path)] for file in model.files}
        (self._store / f"{key}.json").write_text(json.dumps(record))

    def _record(self, key: str) -> dict[str, tuple[str, list[int]]] | None:
        try:
            return dict(json.loads((self._store / f"{key}.json").read_text()))
        except (OSError, ValueError):
            return None


def _stamp(path: Path) -> list[int]:
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def _is_large(stamp: list[int]) -> bool:
    # A new link changes a file's ctime, which Triton can take for a change of the model that has
    # it. Small files, which unrelated models often have in common, are not worth that.
    return stamp[0] > 1 << 20
