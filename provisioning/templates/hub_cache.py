"""Runs on the host, on its own Python: reads and sets up Hugging Face's cache.

A repository's folder has the content in `blobs/`, links to it in `snapshots/COMMIT/`, and each
branch's commit in `refs/`. Models can write there, so no link is followed out of it.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

HUB = Path(os.path.realpath("@{HUB_CACHE}"))
MODELS_OWN = Path(os.path.realpath("@{ROOT}/cache"))
EARLY = Path("@{HEAD_START}/shared/huggingface/hub")


def listing() -> dict[str, Any]:
    """By its folder, each repository's commits, and the files of those that are in use."""
    found = {}
    for folder in sorted(HUB.glob("*--*")):
        links = [path for path in _below(folder / "snapshots") if path.is_symlink()]
        if files := {_name(path, folder / "snapshots"): path.readlink().name for path in links}:
            refs = [path for path in _below(folder / "refs") if not path.is_symlink()]
            found[folder.name] = {
                "refs": {_name(path, folder / "refs"): path.read_text().strip() for path in refs},
                "files": files,
                "absent": [_name(p, folder / ".no_exist") for p in _below(folder / ".no_exist")],
            }
    return found


def pin(repositories: dict[str, Any]) -> list[list[str]]:
    """Make the cache answer as it did for `listing`. Returns the files that it still lacks."""
    lacking = []
    for name, pinned in repositories.items():
        folder = HUB / name
        for ref, commit in pinned["refs"].items():
            _put(folder / "refs" / ref, commit)
        for path in pinned["absent"]:
            _put(folder / ".no_exist" / path, "")
        for path, content in pinned["files"].items():
            link, blob = folder / "snapshots" / path, folder / "blobs" / content
            if not link.exists() and blob.exists():
                _cleared(link).symlink_to(os.path.relpath(blob, link.parent))
            if not link.exists():
                lacking.append([name, *path.split("/", 1)])
    return lacking


def take_early() -> None:
    """Move in what was downloaded ahead of the image."""
    for folder in EARLY.glob("*--*"):
        for path in _below(folder):
            target = HUB / path.relative_to(EARLY)
            if path.suffix != ".incomplete" and not target.exists():
                os.lchown(path, 0, 0)
                path.rename(_cleared(target))


def _below(folder: Path) -> list[Path]:
    if folder.resolve() != folder.parent.resolve() / folder.name or folder.parent.is_symlink():
        return []
    return sorted(Path(top, name) for top, _, names in os.walk(folder) for name in names)


def _name(path: Path, top: Path) -> str:
    return path.relative_to(top).as_posix()


def _put(path: Path, text: str) -> None:
    if path.is_symlink() or not path.exists() or path.read_text() != text:
        _cleared(path).write_text(text)


def _cleared(path: Path) -> Path:
    if MODELS_OWN not in path.parent.resolve().parents:
        raise SystemExit(f"{path} leads out of the cache")
    MODELS_OWN.mkdir(mode=0o700, exist_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path
