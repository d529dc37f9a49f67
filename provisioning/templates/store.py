"""Runs on the host, on its own Python: keeps each model's content once, under its key.

`store/KEY/` is a model's folder. `store/KEY.json` has each file's hash and stamp, by which an edit
is noticed without reading the file. A model is put together in `incoming/NAME/`, so that what has
arrived of it is of use even if it changes before the next attempt.

Nothing here waits for the disk, which catches up while Triton loads. So a record outlives a boot
only if its key was part of a proven release, since recording one does wait.
"""

# With pathlib, a model of many small files would spend most of its time here.
# ruff: noqa: PTH101, PTH103, PTH104, PTH105, PTH106, PTH108, PTH110, PTH112, PTH113, PTH116
# ruff: noqa: PTH119, PTH120, PTH123, PTH207, PTH208

from __future__ import annotations

import base64
import contextlib
import fcntl
import glob
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import zlib
from typing import Any

# A new link changes a file's ctime, which Triton takes for a change of the model that has it.
# Small files, which unrelated models often have in common, are not worth that.
LINKED_FROM = 1 << 20
DELTA_FROM = 1 << 14
BOOT_ID = "/proc/sys/kernel/random/boot_id"
FLUSH = ("sync", "--file-system", ".")


def audit() -> list[str]:
    """The keys whose content is as it was written."""
    return [key for key, record in _records() if _stamps(f"store/{key}") == record["stamps"]]


def seed() -> list[str]:
    """Fill `incoming` with what the host has of the models on standard input. Returns the rest."""
    _end_earlier_transfer()
    models = json.loads(zlib.decompress(sys.stdin.buffer.read()))
    for name in set(_listdir("incoming")) - set(models):
        shutil.rmtree(f"incoming/{name}")
    for name, model in models.items():
        if model["key"] not in _proven_keys() and not os.path.exists(f"incoming/{name}"):
            with contextlib.suppress(FileNotFoundError):  # What a boot has put in doubt.
                os.renames(f"store/{model['key']}", f"incoming/{name}")
    stored = {}
    for key, record in _records():
        now = _stamps(f"store/{key}")
        for path, (sha256, _, mode) in record["files"].items():
            if now.get(path) == record["stamps"][path]:
                stored[sha256, mode] = f"store/{key}/{path}"
    missing = []
    for name, model in models.items():
        folder, files, inline = f"incoming/{name}", model["files"], model.pop("inline")
        left = _tidy(folder, files, model["folders"])
        before = {_below_version(path): path for path in _stamps(f"live/{name}")}
        model["sent"] = []
        for path, (sha256, size, mode) in files.items():
            target, source = f"{folder}/{path}", stored.get((sha256, mode))
            if source is None and path not in inline:
                model["sent"].append(path)
                if size >= DELTA_FROM and (older := before.get(_below_version(path))):
                    same = f"live/{name}/{path}"
                    _lay_basis(target, same if os.path.isfile(same) else f"live/{name}/{older}")
                continue
            if path in left:
                os.unlink(target)
            if source is None:
                _write(target, base64.b64decode(inline[path]))
            else:
                (os.link if size >= LINKED_FROM else shutil.copyfile)(source, target)
        missing += [f"{name}/{path}" for path in model["sent"]]
    _write("incoming.json", json.dumps(models).encode())
    return missing


def finish() -> list[str]:
    """Verify what was sent, and store the models if all is well. Returns the wrong files."""
    models = json.loads(_text("incoming.json"))
    sent: list[Any] = [
        (f"{name}/{path}", *model["files"][path])
        for name, model in models.items()
        for path in model["sent"]
    ]
    wrong: list[str] = []
    # Threads would only get in each other's way over small files.
    large = [file for file in sent if file[2] >= LINKED_FROM]
    shares = [large[n::8] for n in range(8)] + [[f for f in sent if f[2] < LINKED_FROM]]

    def verify(share: list[Any]) -> None:
        wrong.extend([path for path, sha256, *_ in share if _sha256(f"incoming/{path}") != sha256])

    threads = [threading.Thread(target=verify, args=(share,)) for share in shares]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if wrong:
        return wrong
    if {model["key"] for model in models.values()} & set(_proven_keys()):
        subprocess.run(FLUSH, check=True)
    for name, model in models.items():
        _store(f"incoming/{name}", model)
    shutil.rmtree("incoming")
    os.unlink("incoming.json")
    subprocess.Popen(FLUSH, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return []


def prune(*kept: str) -> list[str]:
    """Remove all other keys, and what is left of transfers. Returns those keys."""
    shutil.rmtree("incoming", ignore_errors=True)
    live = {os.lstat(path).st_ino for path in _large_files("live")}
    doomed = sorted({name.partition(".")[0] for name in _listdir("store")} - set(kept))
    for key in doomed:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"store/{key}.json")
        for folder, _, names in os.walk(f"store/{key}", topdown=False):
            for name in names:
                # A link to what serves takes no room, and its removal would change a ctime.
                if os.lstat(f"{folder}/{name}").st_ino not in live:
                    os.unlink(f"{folder}/{name}")
            with contextlib.suppress(OSError):
                os.rmdir(folder)
    return doomed


def _store(folder: str, model: dict[str, Any]) -> None:
    stamps, final = _stamps(folder), f"store/{model['key']}"
    for path, (_, _, mode) in model["files"].items():
        if stamps[path][1] != mode:
            os.chmod(f"{folder}/{path}", mode)
            stamps[path] = _stamp(os.lstat(f"{folder}/{path}"))
    os.makedirs("store", exist_ok=True)
    shutil.rmtree(final, ignore_errors=True)
    os.rename(folder, final)
    record = {"files": model["files"], "stamps": stamps, "boot": _text(BOOT_ID)}
    _write(f"{final}.json", json.dumps(record).encode())


def _tidy(folder: str, files: dict[str, Any], folders: list[str]) -> set[str]:
    """Make the folders, and keep of an earlier attempt only the files that are wanted."""
    wanted = set(folders)
    for parent in {path.rpartition("/")[0] for path in files}:
        while parent:
            wanted.add(parent)
            parent = parent.rpartition("/")[0]
    left = set()
    for path in sorted(_stamps(folder), reverse=True):
        parent, _, name = path.rpartition("/")
        # An rsync that had no time to clear up, as in a power cut, leaves `.NAME.XXXXXX`.
        drafted = f"{parent}/{name[1:-7]}".lstrip("/") if name.startswith(".") else None
        if not name:
            if parent not in wanted:
                shutil.rmtree(f"{folder}/{parent}")
        elif path in files:
            left.add(path)
        elif drafted in files:
            os.replace(f"{folder}/{path}", f"{folder}/{drafted}")
            left.add(drafted)
        else:
            os.unlink(f"{folder}/{path}")
    for path in ("", *wanted):
        os.makedirs(f"{folder}/{path}", exist_ok=True)
    return left


def _lay_basis(target: str, older: str) -> None:
    """Put there what rsync can take blocks from. It writes a new file, and never into this one."""
    if not os.path.isfile(older):
        return
    if not os.path.exists(target):
        (os.link if os.stat(older).st_size >= LINKED_FROM else shutil.copyfile)(older, target)
    elif os.stat(target).st_nlink == 1:
        # The start of the new file has taken the old one's place, whose rest is still of use.
        with open(older, "rb") as source, open(target, "ab") as partial:
            source.seek(partial.tell())
            shutil.copyfileobj(source, partial, 1 << 20)


def _end_earlier_transfer() -> None:
    """After a link went silent, its rsync would go on waiting here, and then rename its draft."""
    ours = os.fsencode(os.path.dirname(__file__) + "/models/incoming/")
    for _ in range(300):
        found = False
        for entry in glob.glob("/proc/[0-9]*"):
            with contextlib.suppress(OSError), open(f"{entry}/cmdline", "rb") as file:
                words = file.read().split(b"\0")
                if words[:2] == [b"rsync", b"--server"] and ours in words:
                    os.kill(int(os.path.basename(entry)), signal.SIGTERM)
                    found = True
        if not found:
            return
        time.sleep(0.2)


def _records() -> list[tuple[str, dict[str, Any]]]:
    records = []
    for name in _listdir("store"):
        with contextlib.suppress(ValueError):
            records.append((name.partition(".")[0], json.loads(_text(f"store/{name}"))))
    proven, boot = _proven_keys(), _text(BOOT_ID)
    return [(key, record) for key, record in records if key in proven or record["boot"] == boot]


def _proven_keys() -> list[str]:
    return re.findall(r"^model=(\w+) ", _text("../proven") + _text("../previous"), re.M)


def _stamps(folder: str, prefix: str = "") -> dict[str, list[int]]:
    """Each file's stamp by its path. A folder's path ends in a slash."""
    stamps: dict[str, list[int]] = {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                stamps[f"{prefix}{entry.name}/"] = []
                stamps.update(_stamps(entry.path, f"{prefix}{entry.name}/"))
            else:
                stamps[prefix + entry.name] = _stamp(entry.stat(follow_symlinks=False))
    return stamps


def _stamp(status: os.stat_result) -> list[int]:
    # No program can put the ctime back, but our own links change that of a large file.
    changed = status.st_mtime_ns if status.st_size >= LINKED_FROM else status.st_ctime_ns
    return [status.st_size, status.st_mode & 0o7777, changed]


def _large_files(folder: str) -> list[str]:
    stamps = {f"{folder}/{name}": _stamps(f"{folder}/{name}") for name in _listdir(folder)}
    return [
        f"{model}/{path}"
        for model, files in stamps.items()
        for path, stamp in files.items()
        if stamp and stamp[0] >= LINKED_FROM
    ]


def _below_version(path: str) -> str:
    first, _, rest = path.partition("/")
    return f"/{rest}" if first.isdecimal() else path


def _sha256(path: str) -> str:
    total = hashlib.sha256()
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while block := os.read(descriptor, 1 << 16):
                total.update(block)
        finally:
            os.close(descriptor)
    except OSError:
        return ""
    return total.hexdigest()


def _listdir(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)


if __name__ == "__main__":
    os.chdir(os.path.dirname(__file__) + "/models")
    command, *arguments = sys.argv[1:]
    commands: dict[str, Any] = {"audit": audit, "seed": seed, "finish": finish, "prune": prune}
    if command != "audit":
        fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX)
    try:
        print(f"{command}={json.dumps(commands[command](*arguments))}")
    except OSError as error:
        sys.exit(str(error))
