"""Hash a model's files as streams, and remember the hashes so that each file is read once."""

import contextlib
import hashlib
import json
import os
import secrets
import time
from collections.abc import Mapping
from pathlib import Path

from tritonup.paths import cache_dir
from tritonup.repository.files import ModelFile
from tritonup.repository.findings import FaultyFile, unreadable

_WORTH_REMEMBERING = 1 << 20
_SECOND = 10**9
_CLOCK_TICK = _SECOND // 50


def hash_files(folder: Path, files: Mapping[str, os.stat_result]) -> dict[str, str]:
    """The SHA-256 of each of `files`, which are paths below `folder`."""
    large = sum(status.st_size for status in files.values()) >= _WORTH_REMEMBERING
    known = _recall(folder) if large else {}
    hashes, keep = {}, {}
    for path, status in files.items():
        stamp = _stamp(status)
        settled = stamp in known or (large and _settle(status))
        hashes[path] = known.get(stamp) or _hash(folder / path, stamp)
        if settled:
            keep[stamp] = hashes[path]
    if keep != known:
        _remember(folder, keep)
    return hashes


def hashed_files(folder: Path, files: Mapping[str, os.stat_result]) -> dict[str, ModelFile]:
    """Each of `files` as a release holds it."""
    hashes = hash_files(folder, files)
    return {
        path: ModelFile(path, hashes[path], stat.st_size, bool(stat.st_mode & 0o100), folder / path)
        for path, stat in files.items()
    }


def _stamp(status: os.stat_result) -> str:
    # With the change time, which unlike the modification time no program can put back.
    times = f"{status.st_mtime_ns}:{status.st_ctime_ns}"
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{times}"


def _settle(status: os.stat_result) -> bool:
    """Whether any write from now on gets another stamp: file times move in ticks."""
    age = time.time_ns() - status.st_ctime_ns
    if status.st_ctime_ns % _SECOND == 0:  # A file system whose ticks are one or two seconds.
        return age > 2 * _SECOND
    if 0 <= age < _CLOCK_TICK:
        time.sleep((_CLOCK_TICK - age) / _SECOND)
    return age >= 0


def _hash(path: Path, stamp: str) -> str:
    try:
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        changed = _stamp(path.stat()) != stamp
    except OSError as reason:
        raise unreadable(path, reason) from None
    if changed:
        raise FaultyFile(path, "It changed while it was read.", "Try again once it is complete.")
    return digest


def _record(folder: Path) -> Path:
    name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:32]
    return cache_dir() / "hashes" / f"{name}.json"


def _recall(folder: Path) -> dict[str, str]:
    try:
        known = json.loads(_record(folder).read_bytes())
        return {
            stamp: digest for stamp, digest in known.items() if len(bytes.fromhex(digest)) == 32
        }
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _remember(folder: Path, hashes: dict[str, str]) -> None:
    # A cache that cannot be written costs only time.
    with contextlib.suppress(OSError):
        record = _record(folder)
        record.parent.mkdir(exist_ok=True)
        draft = record.with_suffix(f".{secrets.token_hex(4)}")
        try:
            draft.write_text(json.dumps(hashes), encoding="ascii")
            draft.replace(record)
        finally:
            draft.unlink(missing_ok=True)
