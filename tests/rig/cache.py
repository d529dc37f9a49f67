"""Things that the rig builds once per machine, each in a folder named for its recipe."""

import functools
import hashlib
import inspect
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from filelock import FileLock

FILES = Path(__file__).parent / "files"
HOST_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tritonup-rig"


class RigError(Exception):
    """The rig itself failed, not the product."""


def sh(*command, timeout=900, **options) -> str:
    """Run a program and return its output, or fail with the end of it."""
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=timeout, **options)
    if done.returncode:
        tail = (done.stdout + done.stderr)[-3000:]
        raise RigError(f"{' '.join(words)[:300]} ended with {done.returncode}:\n{tail}")
    return done.stdout


@functools.cache
def _source(code) -> bytes:
    return inspect.getsource(code).encode()


def cached(name: str, recipe: list, build) -> Path:
    """The folder that `build(folder)` filled. The recipe includes the code of `build`.

    In `recipe`, a template counts by its content, and another cached folder by its name.
    """
    digest = hashlib.sha256(_source(build.__code__))
    for part in recipe:
        if isinstance(part, Path) and part.is_relative_to(FILES):
            for file in sorted(part.rglob("*")) if part.is_dir() else [part]:
                digest.update(file.read_bytes() if file.is_file() else b"")
        else:
            digest.update(str(part.name if isinstance(part, Path) else part).encode() + b"\0")
    folder = CACHE / f"{name}-{digest.hexdigest()[:12]}"
    if folder.exists():
        return folder
    CACHE.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            started, draft = time.monotonic(), Path(f"{folder}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            draft.chmod(0o755)
            build(draft)
            draft.rename(folder)
            print(f"rig: built {name} in {time.monotonic() - started:.0f} s", file=sys.stderr)
    return folder


def put(path: Path, content: str | bytes, mode: int = 0o644) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)
    return path


def put_template(path: Path, template: str) -> None:
    """Copy a file from `files/`. Scripts become executable, whatever the checkout made of them."""
    content = (FILES / template).read_bytes()
    put(path, content, 0o755 if content.startswith(b"#!") else 0o644)


def in_root(layers: list[Path], upper: Path, script: str, *, share: Path | None = None) -> None:
    """Run a script in the root made of `layers`, lowest first. Its changes land in `upper`.

    `share` appears at /mnt. The mounts are private, so they end with the script.
    """
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="work-") as work:
        lower = ":".join(str(layer) for layer in reversed(layers))
        sh(
            *("unshare", "--mount", "--pid", "--kill-child", "sh", FILES / "chroot.sh"),
            *(lower, upper, work, share or "", script),
            env={"PATH": HOST_PATH, "DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C"},
        )
