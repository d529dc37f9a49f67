"""Runs on the host, on its own Python: keeps downloads on a volume, and lends them to a new host.

Nothing runs on the volume. Docker's state, the containers' files and logs and the models' own cache
stay on the host's disk, with links to the layers and weights here, so no secret can get here.
Each item is copied under another name, flushed and only then renamed, so none is there in part.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

KEPT = Path("@{KEPT}")
MODELS_OWN = Path(os.path.realpath("@{ROOT}/cache"))
HUB, PULLED, RUN = Path("@{HUB_CACHE}"), Path("@{ROOT}/pulled"), Path("@{RUN}")
DAEMON_FILE = Path("/etc/docker/daemon.json")
BUILT = "tritonup-models"
SPARE_BYTES = 16 << 20
DEB_SECONDS = 30 * 86400  # Then a host gets the security updates. observe.sh has this too.


def lend() -> bool:
    """Give a host that serves nothing yet what the volume has. Returns whether it has anything."""
    if Path("@{PROVEN}").exists():
        return False
    blobs = list(KEPT.glob("weights/*/*"))
    for blob in blobs:
        link = HUB / blob.parent.name / "blobs" / blob.name
        if not os.path.lexists(link) and MODELS_OWN in link.parent.resolve().parents:
            link.parent.mkdir(parents=True, exist_ok=True)
            seen = Path("@{KEPT_WEIGHTS}", blob.parent.name, blob.name)
            link.symlink_to(os.path.relpath(seen, link.parent))
    for probe in KEPT.glob("probes/*"):
        shutil.copyfile(probe, RUN / probe.name)
    return _lend_images() or bool(blobs)


def keep(repositories: dict[str, Any]) -> list[int]:
    """Make the volume hold what this host uses, and nothing else.

    Returns the bytes that were copied, and those for which there was no room.
    """
    fcntl.flock(os.open(KEPT, os.O_RDONLY), fcntl.LOCK_EX)
    docker, index = _docker_folder(), _index_of_host()
    items: dict[str, dict[str, Path]] = {}
    for folder in Path("@{DEBS}").glob("*"):
        if debs := {deb.name: deb for deb in folder.glob("*.deb")}:
            items[f"debs/{folder.name}"] = debs
    for folder in KEPT.glob("debs/*"):
        if f"debs/{folder.name}" in items or folder.stat().st_mtime < time.time() - DEB_SECONDS:
            _discard(folder)
    for image in index["images"].values():
        for chain in _chains(image):
            meta = docker / "image/overlay2/layerdb/sha256" / chain
            content = docker / "overlay2" / (meta / "cache-id").read_text() / "diff"
            items[f"layers/{chain}"] = {"meta": meta, "diff": content}
    for name, repository in repositories.items():
        for blob in (HUB / name / "blobs" / each for each in repository["files"].values()):
            # A model could link to any file of the host.
            if blob.is_file() and MODELS_OWN in blob.resolve().parents:
                items[f"weights/{name}/{blob.name}"] = {"": blob.resolve()}
    items.update({f"probes/{file.name}": {"": file} for file in RUN.glob("probe-" + "?" * 16)})
    _prune(set(items))
    sizes = [0, 0]
    for name, sources in items.items():
        if not (KEPT / name).exists():
            size = _size(*sources.values())
            sizes[not _copy(sources, KEPT / name, size)] += size
    shutil.rmtree("@{DEBS}", ignore_errors=True)
    if index != _read(KEPT / "images.json", None):
        (KEPT / "drafts/images.json").write_text(json.dumps(index))
        _publish(KEPT / "drafts/images.json", KEPT / "images.json")
    if sizes[0]:
        _run("sync", "--file-system", KEPT)
    return sizes


def _lend_images() -> bool:
    """Write the records of Docker's `overlay2` driver, with links in place of the layers' files."""
    index = _read(KEPT / "images.json", {"images": {}})
    images = {
        name: config
        for name, config in index["images"].items()
        if all((KEPT / "layers" / chain).exists() for chain in _chains(config))
    }
    settings, docker = _read(DAEMON_FILE, {}), _docker_folder()
    store = docker / "image/overlay2"
    lacking = [name for name in images if not (store / "imagedb/content/sha256" / name).exists()]
    # From version 29 on, a new Docker would keep its images in containerd.
    switch = settings.get("features", {}).get("containerd-snapshotter") is not False
    if not lacking and not (switch and not store.exists()):
        return bool(images)
    installed = shutil.which("dockerd")
    if installed:
        _run("systemctl", "stop", "docker.service")
    try:
        settings.setdefault("features", {})["containerd-snapshotter"] = False
        _write(DAEMON_FILE, json.dumps(settings, indent=4))
        docker.mkdir(mode=0o710, exist_ok=True)
        names = _read(store / "repositories.json", {"Repositories": {}})
        for name in lacking:
            lower: list[str] = []
            for chain in _chains(images[name]):
                lower.insert(0, _lend_layer(docker, chain, lower))
            for repository, reference in index["names"][name]:
                known = names["Repositories"].setdefault(repository, {})
                known.setdefault(reference, f"sha256:{name}")
        if lacking:
            # So that they are pruned, and removed at the end, as if this host had pulled them.
            pulled = {*_lines(PULLED), *index["pulled"]}
            _write(PULLED, "".join(f"{name}\n" for name in sorted(pulled)))
            _write(store / "repositories.json", json.dumps(names))
        for name in lacking:
            _write(store / "imagedb/content/sha256" / name, images[name])
    finally:
        if installed:
            _run("systemctl", "start", "docker.service")
    return bool(images)


def _lend_layer(docker: Path, chain: str, lower: list[str]) -> str:
    """Returns the name by which the layers above refer to it."""
    meta, layers = docker / "image/overlay2/layerdb/sha256" / chain, docker / "overlay2"
    if not meta.exists():
        short = chain[:26].upper()
        _write(layers / chain / "link", short)
        if lower:
            _write(layers / chain / "lower", ":".join(lower))
            (layers / chain / "work").mkdir(exist_ok=True)
        for link, target in (
            (layers / chain / "diff", KEPT / "layers" / chain / "diff"),
            (layers / "l" / short, Path("..", chain, "diff")),
        ):
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(target)
        draft = meta.parents[1] / "tmp" / chain
        shutil.copytree(KEPT / "layers" / chain / "meta", draft, dirs_exist_ok=True)
        _write(draft / "cache-id", chain)
        meta.parent.mkdir(exist_ok=True)
        draft.rename(meta)
    return "l/" + (layers / (meta / "cache-id").read_text() / "link").read_text()


def _index_of_host() -> dict[str, Any]:
    """Our images in this host's Docker: each one's config and names, by its id."""
    if (driver := _run("docker", "info", "--format", "{{.Driver}}").strip()) != "overlay2":
        raise SystemExit(f"Docker keeps its images with {driver} here, and not with overlay2")
    store, pulled = _docker_folder() / "image/overlay2", _lines(PULLED)
    repositories = _read(store / "repositories.json", {"Repositories": {}})["Repositories"]
    found = {
        name: _run("docker", "image", "inspect", "-f", "{{.Id}}", name, check=False).strip()
        for name in pulled
    }
    ours = {*found.values(), *repositories.get(BUILT, {}).values()} - {""}
    names: dict[str, list[list[str]]] = {}
    for repository, references in sorted(repositories.items()):
        for reference, image in sorted(references.items()):
            if image in ours:
                names.setdefault(image.partition(":")[2], []).append([repository, reference])
    configs = {name: (store / "imagedb/content/sha256" / name).read_text() for name in names}
    return {"images": configs, "names": names, "pulled": sorted(filter(found.get, found))}


def _chains(config: str) -> list[str]:
    """The ids of an image's layers, lowest first. Each stands for those below it too."""
    chains: list[str] = []
    for layer in json.loads(config)["rootfs"]["diff_ids"]:
        above = hashlib.sha256(f"sha256:{chains[-1]} {layer}".encode()) if chains else None
        chains.append(above.hexdigest() if above else layer.partition(":")[2])
    return chains


def _prune(wanted: set[str]) -> None:
    shutil.rmtree(KEPT / "drafts", ignore_errors=True)
    # What this host's Docker still links to, as for a stopped container.
    linked = {path.resolve().parent.name for path in _docker_folder().glob("overlay2/*/diff")}
    for pattern in ("layers/*", "weights/*/*", "probes/*"):
        for path in KEPT.glob(pattern):
            if path.relative_to(KEPT).as_posix() not in wanted and path.name not in linked:
                _discard(path)
    for folder in KEPT.glob("weights/*"):
        if not any(folder.iterdir()):
            folder.rmdir()
    (KEPT / "drafts").mkdir(exist_ok=True)


def _discard(path: Path) -> None:
    """Half a folder must not stay under its name."""
    doomed = KEPT / "doomed"
    shutil.rmtree(doomed, ignore_errors=True)
    if path.is_dir():
        shutil.rmtree(path.rename(doomed))
    else:
        path.unlink()


def _copy(sources: dict[str, Path], target: Path, size: int) -> bool:
    """False if it does not fit."""
    if size + SPARE_BYTES > shutil.disk_usage(KEPT).free:
        return False
    draft = KEPT / "drafts" / target.name
    try:
        for name, source in sources.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            _run("cp", "--archive", "--no-target-directory", source.resolve(), draft / name)
    except SystemExit:
        _run("rm", "-rf", draft)
        raise
    _publish(draft, target)
    return True


def _publish(draft: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # The whole file system only for a tree, since that flush is slow while others write.
    _run("sync", *(["--file-system"] if draft.is_dir() else []), draft)
    draft.rename(target)
    _run("sync", target.parent)


def _size(*paths: Path) -> int:
    total = _run("du", "--summarize", "--total", "--block-size=1", *(p.resolve() for p in paths))
    return int(total.split()[-2])


def _docker_folder() -> Path:
    return Path(_read(DAEMON_FILE, {}).get("data-root") or "/var/lib/docker")


def _read(path: Path, default: Any) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else default


def _lines(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text)
    draft.rename(path)


def _run(*command: str | Path, check: bool = True) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if check and done.returncode:
        raise SystemExit(done.stderr.strip() or f"{command[0]} failed")
    return done.stdout
