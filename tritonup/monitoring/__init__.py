"""Prometheus's and Grafana's files for a deployment."""

import hashlib
import json
import os
import tempfile
from pathlib import Path
from string import Template
from urllib.parse import urljoin, urlsplit

from tritonup.errors import TritonupError
from tritonup.guard import metrics
from tritonup.monitoring import usage
from tritonup.ops.server import ServerAddress

_TEMPLATES = Path(__file__).parent
KEY_FILE = "api-key"
_MARK = "# Written by `tritonup monitor`"
# The SHA-256 of earlier rules and dashboards, which nobody has edited if they still match.
_SUPERSEDED = (
    "4d80dd09aed947b005fe1f444789192eb3d78351c61c997aecf806a6a75cae5a",
    "d8c9eb52702d8c0efd4654b733aedc41d9afd684477477c8173e5bbd5e236721",
    "d85f69dd86def598242e113f831e6e7c99e523d88ea2072831cf837ad5d3aa04",
)


def write(
    folder: Path, server: ServerAddress, *, stack: str, guarded: bool, job: str | None = None
) -> dict[str, str]:
    """Fill `folder`, and return what became of each file. `guarded` adds the guard's job.

    The rules and the dashboard are the user's to edit, so those that are there are kept.
    `job` takes the place of the one that scrapes `server`.
    """
    config = folder / "prometheus.yml"
    usual = scrape_config(server, stack=stack, guarded=guarded)
    derived = {config.name: _text(config.name) + job if job else usual}
    editable = {name: _text(name) for name in ("alerts.yml", "dashboard.json")}
    if server.api_key:
        derived |= {"ca.pem": server.ca_cert or "", KEY_FILE: server.api_key}
    try:
        ours = config.exists() and config.read_bytes().startswith(_MARK.encode())
        if not ours and (taken := [n for n in (*derived, *editable) if (folder / n).exists()]):
            raise TritonupError(
                f"{folder / taken[0]} is not tritonup's, so nothing was written. "
                "Name another folder."
            )
        folder.mkdir(parents=True, exist_ok=True)
        if server.api_key:
            _ignore_key(folder / ".gitignore")
        kept = [name for name in editable if _is_kept(folder / name)]
        for name, text in (derived | editable).items():
            if name not in kept:
                _replace(folder / name, text, 0o600 if name == KEY_FILE else 0o644)
    except OSError as error:
        raise TritonupError(
            f"Cannot write in {folder}: {error.strerror}. Name another folder."
        ) from None
    return {name: "kept" if name in kept else "written" for name in derived | editable}


def scrape_config(server: ServerAddress, *, stack: str, guarded: bool) -> str:
    guard = urljoin(server.metrics_url, metrics.URL_PATH) if guarded else None
    urls = {"triton": server.metrics_url, "guard": guard, "usage": usage.url(server)}
    parts = {part: urlsplit(url) for part, url in urls.items() if url}
    text = _text("prometheus.yml")
    for part, url in parts.items():
        values = {"job": f"{stack}/{part}", "path": url.path, "target": url.netloc}
        values |= {"stack": stack, "part": part}
        # JSON's strings are YAML's too.
        text += Template(_text("job.yml")).substitute({k: json.dumps(v) for k, v in values.items()})
        text += _text("secured.yml") if server.api_key else ""
    return text


def _is_kept(path: Path) -> bool:
    return path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() not in _SUPERSEDED


def _ignore_key(path: Path) -> None:
    old = path.read_bytes() if path.exists() else b""
    if KEY_FILE.encode() not in old.splitlines():
        path.write_bytes(old + (b"\n" if old[-1:] not in b"\n" else b"") + f"{KEY_FILE}\n".encode())


def _replace(path: Path, text: str, mode: int) -> None:
    """At once, since Prometheus reads the key for each scrape, and never readable too soon."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        Path(draft).chmod(mode)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _text(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")
